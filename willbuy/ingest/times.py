"""Times as people and programs write them."""

import functools

import numpy as np
import polars as pl

from willbuy.engine.kernel import Array
from willbuy.schemas.events import EARLIEST, LATEST

_NUMBER = r"^[0-9]+([.,][0-9]+)?$"
_ISO = r"^[0-9-]{10}[T ][0-9:]{8}(Z| UTC|\+00|\+00:?00)?$"
_CLOCK = r"[T ,_]+(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,](\d+))?)? ?([AP]M)? ?"
_ZONE = r"(?:Z|UTC|GMT)? ?(?:([+-])(\d\d):?([0-5]\d)?)?(?: UTC)?$"
_YEAR_FIRST = r"^(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})"
_YEAR_LAST = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d\d)"
_PARTS = ("hour", "minute", "second", "fraction", "half", "sign", "zone_hour", "zone_minute")
_FINER_FROM, _IN_A_MILLISECOND = np.array([10**14, 10**17]), np.array([1, 1000, 10**6])


def parse_times(texts: pl.Series, date_order: str) -> pl.Series:
    """Give epoch milliseconds, or null. A time with no offset is in UTC."""
    times = _usual(texts)
    spelled = functools.partial(_spelled, date_order=date_order)
    for shape, reading in ((_NUMBER, _epoch), (_ISO, _iso), (r"[0-9]:[0-9]", spelled)):
        if times.null_count() == texts.null_count():
            break
        if len(unread := (times.is_null() & texts.str.contains(shape)).arg_true()):
            times = times.scatter(unread, reading(texts.gather(unread)))
    return times.set(~times.is_between(EARLIEST, LATEST), None)


def from_epoch(whole: Array, thousandths: Array | int = 0) -> Array:
    """Give milliseconds. Size tells seconds, milliseconds, microseconds and nanoseconds apart."""
    finer = whole // _IN_A_MILLISECOND[_FINER_FROM.searchsorted(whole, "right")]
    return np.asarray(np.where(whole < 10**11, whole * 1000 + thousandths, finer))


def needs_date_order(texts: pl.Expr) -> pl.Expr:
    return texts.str.contains(_YEAR_LAST + r"[T ,_]+\d{1,2}:")


def evident_date_order(texts: pl.Series) -> str:
    """Tell day from month by which of them goes over 12; `auto` if neither or both do."""
    fits = {order: _spelled(texts, order).is_not_null() for order in ("dmy", "mdy")}
    readable = fits["dmy"] | fits["mdy"]
    orders = [order for order, fit in fits.items() if (fit == readable).all()]
    return orders[0] if len(orders) == 1 else "auto"


def _usual(texts: pl.Series) -> pl.Series:
    """Read willbuy's own form, which is also YOOCHOOSE's."""
    texts = texts.set(texts.str.len_bytes() != len("2014-04-07T10:51:09.277Z"), None)
    form = "%Y-%m-%dT%H:%M:%S.%3fZ"  # With %.3f, polars is six times slower.
    return texts.str.to_datetime(form, time_unit="ms", strict=False, cache=False).to_physical()


def _epoch(texts: pl.Series) -> pl.Series:
    whole, fraction = texts.str.replace(",", ".").str.split_exact(".", 1).struct.unnest()
    thousandths = fraction.fill_null("").str.pad_end(3, "0").str.head(3).cast(pl.Int64)
    whole = whole.cast(pl.Int64, strict=False).fill_null(0)
    return pl.Series(from_epoch(whole.to_numpy(), thousandths.to_numpy()))


def _iso(texts: pl.Series) -> pl.Series:
    """Read whole seconds in UTC, as most exports have them, faster than `_spelled` does."""
    clock = texts.str.head(19).str.replace(" ", "T", literal=True)
    return clock.str.to_datetime("%Y-%m-%dT%H:%M:%S", time_unit="ms", strict=False).to_physical()


def _spelled(texts: pl.Series, date_order: str) -> pl.Series:
    texts = texts.str.strip_chars().str.to_uppercase()
    times = _from_parts(texts, _YEAR_FIRST, ("year", "month", "day"))
    if date_order == "auto" or not times.has_nulls():
        return times
    names = ("day", "month", "year") if date_order == "dmy" else ("month", "day", "year")
    return times.fill_null(_from_parts(texts, _YEAR_LAST, names))


def _from_parts(texts: pl.Series, date: str, names: tuple[str, ...]) -> pl.Series:
    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64, strict=False).fill_null(0)

    groups = texts.str.extract_groups((date + _CLOCK + _ZONE).replace(r"\d", "[0-9]"))
    parts = groups.struct.rename_fields([*names, *_PARTS]).struct.unnest()
    year = number("year") + 2000 * (pl.col("year").str.len_bytes() == 2)
    day = pl.concat_str(year, "month", "day", separator="-").str.to_date("%F", strict=False)
    afternoon = 12 * (pl.col("half") == "PM")
    hour = (number("hour") % 12 + afternoon).fill_null(number("hour"))
    zone = (number("zone_hour") * 60 + number("zone_minute")) * (
        1 - 2 * pl.col("sign").eq_missing("-").cast(pl.Int64)
    )
    seconds = ((day.cast(pl.Int64) * 24 + hour) * 60 + number("minute") - zone) * 60
    # Rounded to microseconds and then cut, as the topics' JSON parser does.
    fraction = pl.col("fraction").fill_null("").str.pad_end(7, "0").str.head(7).cast(pl.Int64)
    times = (seconds + number("second")) * 1000 + (fraction + 5) // 10_000
    valid = (number("hour") < 24) & (number("minute") < 60) & (number("second") <= 60)
    return parts.select(pl.when(valid & (number("zone_hour") < 24)).then(times)).to_series()
