from datetime import UTC, datetime, timedelta, timezone

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from willbuy.ingest.times import parse_times

EPOCH = datetime.fromtimestamp(0, UTC)
ZONES = st.integers(-48, 56).map(lambda quarters: timezone(timedelta(minutes=15 * quarters)))


@given(st.datetimes(datetime(1990, 1, 3), datetime(2200, 1, 1), timezones=ZONES))
def test_every_way_to_write_an_instant_gives_its_milliseconds(moment):
    micros, utc = (moment - EPOCH) // timedelta(microseconds=1), moment.astimezone(UTC)
    exact = [
        moment.isoformat(),
        moment.isoformat(" "),
        f"{moment:%Y-%m-%dT%H:%M:%S.%f%z}",
        f"{utc:%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z",
        f"{utc:%Y/%m/%d %H:%M:%S,%f}",
        f"{micros // 10**6}.{micros % 10**6:06}",
        *map(str, (micros // 1000, micros, micros * 1000)),
    ]
    coarse = [f"{utc:%F %T} UTC", f"{utc:%m/%d/%Y %I:%M:%S %p}", str(micros // 10**6)]
    expected = [micros // 1000] * len(exact) + [micros // 10**6 * 1000] * len(coarse)
    assert parse_times(pl.Series(exact + coarse), "mdy").to_list() == expected


@pytest.mark.parametrize(
    "text",
    [
        "",
        "20200924",
        "44098.5",
        "-1600948626",
        "9" * 30,
        "2020-09-24 24:00:00",
        "2020-09-24T11:57:06+25:00",
        "2020-09-24 11:57:06 EST",
        "0001-01-01T00:00:00Z",
        "9999-12-31T23:59:59Z",
        "01/02/2020 10:00",
    ],
)
def test_what_is_no_certain_instant_is_not_guessed(text):
    assert parse_times(pl.Series([text]), "auto").to_list() == [None]
