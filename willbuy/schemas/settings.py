"""Every setting, declared once: each is a flag, a WILLBUY_* variable and a key of willbuy.toml."""

import math
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.input_settings import InputSettings, means
from willbuy.schemas.times import DAY, SECOND, parse_duration

FILE = Path("willbuy.toml")


class Settings(InputSettings, frozen=True, kw_only=True):
    """A flag beats a variable, which beats the file."""

    home: Annotated[str, means("Models and history, shared by all processes.")] = "~/.willbuy"
    state: Annotated[str, means("Workers' RocksDB folders; under the home if empty.")] = ""
    log_level: Annotated[
        Literal["default", "debug", "info", "warning", "error"],
        means("Show the logs of willbuy and its libraries from this level up."),
    ] = "default"
    timeout: Annotated[str, means("The gap between clicks that ends a visit.")] = "60m"

    brokers: Annotated[str, means("Kafka's host:port list.")] = "127.0.0.1:9092"
    topic_prefix: Annotated[str, means("Each prefix is a stream of its own.")] = ""
    clicks_topic: Annotated[str, means("The clicks topic, if not the prefix + clicks.")] = ""
    buys_topic: Annotated[str, means("The buys topic, if not the prefix + buys.")] = ""
    partitions: Annotated[int, means("Partitions of the topics willbuy creates.", ge=1)] = 4
    start: Annotated[str, means("Where a new stream starts: earliest, latest or a time.")] = (
        "earliest"
    )
    security_protocol: Annotated[
        Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"], means("How to reach Kafka.")
    ] = "PLAINTEXT"
    sasl_mechanism: Annotated[
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"], means("How to log in to Kafka.")
    ] = "PLAIN"
    sasl_username: Annotated[str, means("The Kafka user.")] = ""
    sasl_password: Annotated[str, means("The Kafka user's password.")] = ""
    ssl_cafile: Annotated[str, means("The CA to trust (PEM); the system's if empty.")] = ""
    ssl_certfile: Annotated[str, means("A client certificate (PEM).")] = ""
    ssl_keyfile: Annotated[str, means("The client certificate's key (PEM).")] = ""

    host: Annotated[str, means("The worker's HTTP address; all but loopback need a token.")] = (
        "127.0.0.1"
    )
    token: Annotated[str, means("The bearer token of the worker's HTTP port.")] = ""
    patience: Annotated[str, means("A worker exits after this long without progress.")] = "2m"
    live: Annotated[bool, means("Publish scores of open sessions.")] = True
    holdout: Annotated[str, means("The share of visitors to mark and leave alone, like 10%.")] = ""

    window: Annotated[str, means("How much of the newest history models train on.")] = "365d"
    late_buys: Annotated[str, means("How long a stream's visits wait for late buys.")] = "24h"
    round_limit: Annotated[str, means("retrain --every ends a round that takes this long.")] = "6h"
    keep_versions: Annotated[int, means("How many model versions are kept.", ge=2)] = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        if not SECOND <= self.timeout_ms <= DAY:
            raise WillbuyError(f"The timeout is {self.timeout}; it must be from 1s to 24h.")
        for duration in (self.patience, self.window, self.late_buys, self.round_limit):
            parse_duration(duration)
        if not 0 <= self.holdout_share <= 0.9:
            raise WillbuyError(f"The holdout is {self.holdout!r}. Give up to 90%, like 10% or 0.1.")
        if "://" in self.home + self.state:  # It would be taken for a folder named "s3:".
            raise WillbuyError(
                "The home and the state must be folders. Object stores are not read."
            )
        for name in (self.topic_prefix, self.clicks_topic, self.buys_topic):
            if not re.fullmatch(r"[A-Za-z0-9._-]{0,200}", name):
                raise WillbuyError(f"{name!r} cannot name a topic. Use letters, digits and . _ -")

    def __repr__(self) -> str:
        return "Settings(...)"  # Some are secrets.

    @property
    def timeout_ms(self) -> int:
        return parse_duration(self.timeout)

    @property
    def holdout_share(self) -> float:
        """Give 0 for no holdout, and NaN for a text that is no share."""
        number, percent, _ = self.holdout.strip().partition("%")
        try:
            return float(number or 0) / (100 if percent else 1)
        except ValueError:
            return math.nan

    @property
    def home_path(self) -> Path:
        return Path(self.home).expanduser()

    def topic(self, name: str) -> str:
        """Give the Kafka name of clicks, buys, predictions, scores, rejects or a topic of ours."""
        own = {"clicks": self.clicks_topic, "buys": self.buys_topic}.get(name)
        return own or self.topic_prefix + name


def load_settings(**flags: object) -> Settings:
    """Merge willbuy.toml, the environment and the flags that are not None."""
    try:
        values = tomllib.loads(FILE.read_text("utf-8-sig")) if FILE.exists() else {}
    except ValueError as error:
        raise WillbuyError(f"{FILE} is not valid TOML: {error}") from None
    for name in Settings.__struct_fields__:
        for value in (os.environ.get(f"WILLBUY_{name.upper()}"), flags.get(name)):
            if value is not None:
                values[name] = value
    for name, listed in values.items():
        if isinstance(listed, list):  # Flags and variables spell a list with commas.
            values[name] = ",".join(map(str, listed))
        elif name == "holdout":
            values[name] = str(listed)
    try:
        return msgspec.convert(values, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise WillbuyError(f"A setting is wrong: {error}. See `willbuy COMMAND --help`.") from None
