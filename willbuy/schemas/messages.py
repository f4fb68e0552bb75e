"""What willbuy publishes."""

import msgspec


class Item(msgspec.Struct, gc=False):
    """An item, and the probability that it is bought, given that the session buys."""

    item: str
    probability: float


class Prediction(msgspec.Struct, omit_defaults=True, gc=False):
    """The verdict on a visit that has ended. It may come twice under one id: keep the first."""

    id: str
    session: str
    ended_at: str
    clicks: int
    probability: float
    will_buy: bool
    items: list[Item]
    bought: list[str] | None
    model: str
    in_sample: bool
    user: str | None = None
    carted: list[str] | None = None
    late: bool = False
    holdout: bool | None = None
    value: float | None = None
    return_probability: float | None = None


class Score(msgspec.Struct, omit_defaults=True, gc=False):
    """The state of an open visit after its event at `ts`."""

    session: str
    ts: str
    clicks: int
    probability: float
    items: list[Item]
    bought: list[str] | None
    model: str
    user: str | None = None
    carted: list[str] | None = None
    holdout: bool | None = None
    value: float | None = None
    percentile: float | None = None


class Explained(Score, kw_only=True):
    """A score as HTTP gives it, with what moved it most."""

    reasons: list[str]


class Reject(msgspec.Struct, omit_defaults=True):
    """A refused record. `value` holds it as it came; `value_base64` does if it is not UTF-8."""

    topic: str
    partition: int
    offset: int
    reason: str
    detail: str
    key: str | None
    value: str | None
    value_base64: str | None = None
    truncated: bool = False
