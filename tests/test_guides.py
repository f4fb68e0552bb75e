"""The guides' commands, as they are written, on a generated shop."""

import csv
import json
import re
import shlex
import subprocess
from pathlib import Path

import msgspec
import polars as pl
import pytest

from tests.stream.outcomes import await_messages
from tests.stream.topics import write
from willbuy.demo.generate import generate
from willbuy.ingest.files.reader import read_log
from willbuy.schemas.events import BUY
from willbuy.schemas.times import DAY, HOUR, wall_clock


def blocks(guide, language):
    text = (Path(__file__).parents[1] / "docs" / guide).read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def follow(guide, willbuy, before):
    """Run each command. `before` maps a command's name to what the world does before it."""
    for block in blocks(guide, "sh"):
        if not block.startswith("willbuy"):
            subprocess.run(["bash", "-ec", block], cwd=willbuy.folder, check=True)
            continue
        for _, name, *arguments in map(shlex.split, block.splitlines()):
            before.get(name, lambda: None)()
            if name == "worker":
                willbuy.start(name, *arguments, "--port=0").wait_for("Ready")
            elif "--every" in arguments:
                willbuy.start(name, *arguments).wait_for("Archived")
            elif name != "broker":  # The tests' own is running.
                willbuy(name, *arguments)


@pytest.mark.soak
def test_yoochoose_from_download_to_submission(willbuy, settings, tmp_path):
    (folder := tmp_path / "yoochoose").mkdir()
    generate(tmp_path / "train", 5000)
    generate(tmp_path / "test", 1000, seed=1)
    for old, new in [("train/clicks", "clicks"), ("train/buys", "buys"), ("test/clicks", "test")]:
        (tmp_path / f"{old}.dat").rename(folder / f"yoochoose-{new}.dat")
    (folder / "dataset-README.txt").write_text("Not data.\n")
    buys = list(csv.reader((tmp_path / "test" / "buys.dat").read_text().splitlines()))
    baskets = {row[0]: f"{row[0]};{row[2]}\n" for row in buys}
    (tmp_path / "solution.dat").write_text("".join(baskets.values()))

    follow("yoochoose.md", willbuy, {"tail": lambda: await_messages(settings, 1000)})
    predictions = map(json.loads, (tmp_path / "predictions.jsonl").read_text().splitlines())
    submitted = {line.split(";")[0] for line in (tmp_path / "submission.dat").read_text().split()}
    assert submitted and submitted == {each["session"] for each in predictions if each["will_buy"]}


def test_your_own_shop(willbuy, settings, tmp_path):
    generate(tmp_path / "shop", 5000)
    log = read_log([tmp_path / "shop"], settings)
    when = pl.col("ts") + (wall_clock() - 3 * HOUR - log.last)
    what = pl.when(pl.col("kind") == BUY).then(pl.lit("paid")).otherwise(pl.lit("look"))
    events = pl.concat(log.frames()).select(
        visit="session", when=when, article="item", what=what, customer="u-" + pl.col("session")
    )
    is_recent = pl.col("when") > wall_clock() - DAY
    events.filter(~is_recent).write_csv(tmp_path / "export.csv")
    recent = events.filter(is_recent).with_columns(page=pl.struct("article")).drop("article")
    just_now = recent.tail(1).with_columns(visit=pl.lit("new"), when=pl.lit(wall_clock(), pl.Int64))
    values = pl.concat([recent, just_now]).write_ndjson().encode().splitlines()
    write(msgspec.structs.replace(settings, clicks_topic="shop-events"), "clicks", values)

    visits = recent.filter(what="look")["visit"].n_unique()
    follow("own-shop.md", willbuy, {"audience": lambda: await_messages(settings, visits)})
    listed = {row["user"] for row in csv.DictReader((tmp_path / "audience.csv").open())}
    assert listed and listed.isdisjoint(recent.filter(what="paid")["customer"])
