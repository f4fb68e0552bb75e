"""What looks wrong in a shop's events as a whole, and which setting would help."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import polars as pl

from willbuy.engine.sessions.labels import LATEST_BUY
from willbuy.ingest.advice import guess_kinds
from willbuy.ingest.mapping import COLUMNS, ITEM, LABELS, SESSION, flag_of, plain
from willbuy.ingest.report import Report, counted, some
from willbuy.ingest.validation import HARMLESS, NO_ID, NO_ITEM, NO_TYPE, OTHER_TYPES
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import BUY, CART, CLICK, KINDS
from willbuy.schemas.times import DAY, format_instant

MAX_BAD = 0.01
_HOPELESS_ROWS = 1_000_000


class Level(IntEnum):
    WARNING = 0
    WORTHLESS = 1  # It stops a run, unless the checks are off.
    UNREADABLE = 2  # It stops every run.


class Finding(NamedTuple):
    level: Level
    text: str

    def stops(self, checks_are_on: bool) -> bool:
        return self.level >= (Level.WORTHLESS if checks_are_on else Level.UNREADABLE)


def find_problems(report: Report) -> list[Finding]:
    """Give the findings, the worst first."""
    checks = (_bad_rows, _unused_settings, _incomplete, _no_events, _ignored_types)
    found = [finding for check in checks for finding in check(report)]
    if report.profile.size:
        more = (_buys_with_no_visit, _unviewed_items, _heavy_ids, _crowded_views, _gaps, _future)
        found += [finding for check in more for finding in check(report)]
    return sorted(found, key=lambda finding: -finding.level)


def refuse_hopeless(report: Report) -> None:
    """Stop early where the rest of the rows could hardly make up for those that gave nothing."""
    problems = [each.text for each in _bad_rows(report) if report.bad.total() > _HOPELESS_ROWS]
    empty = sum(report.ignored[cause] for cause in HARMLESS)
    if empty > max(_HOPELESS_ROWS, 1000 * report.good_rows):
        problems += [f"{empty:,} rows gave no event, and only {report.good_rows:,} gave one."]
        problems += [each.text for each in _incomplete(report)]
    if problems:
        raise WillbuyError("\n".join([*problems, *report.left_out(), *report.read()]))


def _level(is_worthless: bool) -> Level:
    return Level.WORTHLESS if is_worthless else Level.WARNING


def _bad_rows(report: Report) -> Iterator[Finding]:
    bad = report.bad.total()
    rows = bad + report.good_rows + report.ignored.total()
    if bad > MAX_BAD * rows:
        yield Finding(
            Level.UNREADABLE, f"{bad:,} of {rows:,} rows are bad, which is over {MAX_BAD:.0%}."
        )


def _unused_settings(report: Report) -> Iterator[Finding]:
    """Find the settings that name a field which no record has."""
    mapping = report.mapping
    for column, label in enumerate(LABELS):
        names, seen = mapping.given(f"{label}_field"), report.seen[column]
        count = len(mapping.names[column])
        if not names or not count or seen[count - len(names) + 1 : count + 1].any():
            continue
        if report.profile.size or label == "type" or report.incomplete:
            text = f"No record has {' or '.join(map(repr, names))}, which {flag_of(column)} names."
            if seen.any():
                yield Finding(Level.WARNING, f"{text} `{COLUMNS[column].name}` was read instead.")
            else:
                yield Finding(Level.UNREADABLE, f"{text}{_among(report)}")


def _among(report: Report) -> str:
    return f" The fields are {some([repr(name[:40]) for name in report.fields], 30)}." * bool(
        report.fields
    )


def _incomplete(report: Report) -> Iterator[Finding]:
    """Every real export has rows with no id or item. Too many of them would mislead."""
    kinds, lost = report.profile.kinds, report.incomplete
    kept = {CLICK: report.profile.views, CART: kinds[CART], BUY: kinds[BUY]}

    def share(kind: int, cause: str) -> float:
        return lost[kind, cause] / max(kept[kind] + lost[kind, NO_ID] + lost[kind, NO_ITEM], 1)

    for kind in kept:
        for cause, column in ((NO_ID, SESSION), (NO_ITEM, ITEM)):
            if (part := share(kind, cause)) < 0.05:
                continue
            misleads = part > 0.5 and kind != CART
            if kind == BUY and cause == NO_ID and lost[kind, cause] >= 10:
                misleads |= part > share(CLICK, cause) + 0.25  # Buyers would be learnt as leaving.
            advice = f"If they have it under another name, list that too in {flag_of(column)}."
            if kind == BUY:
                other = (
                    "a user id instead, set --user-field"
                    if cause == NO_ID
                    else "an array of items, set --items-field"
                )
                advice += f" If they have {other}."
            what = "views" if kind == CLICK else f"{KINDS[kind].name}s"
            yield Finding(
                _level(misleads),
                f"{lost[kind, cause]:,} {what} ({part:.0%}) have {cause.strip('()')}. {advice}",
            )
    untyped = report.ignored[NO_TYPE]
    if untyped > 0.05 * (untyped + report.good_rows):
        yield Finding(
            _level(untyped > report.good_rows + report.ignored.total() - untyped),
            f"{untyped:,} rows have no event type. If it has another name, set --type-field.",
        )


def _no_events(report: Report) -> Iterator[Finding]:
    if not report.profile.size:
        yield Finding(Level.UNREADABLE, f"There are no events{_in(report)}.")


def _in(report: Report) -> str:
    return f" in {some(list(report.taken))}" * bool(report.taken)


def unknown_types(report: Report) -> dict[str, int]:
    """Count the ignored types that no setting or preset names."""
    known = report.mapping.ignored_on_purpose
    counts = report.ignored.most_common()
    return {name: n for name, n in counts if name not in HARMLESS and plain(name) not in known}


def _ignored_types(report: Report) -> Iterator[Finding]:
    types, kinds = unknown_types(report), report.profile.kinds
    missing = [f"--{KINDS[kind].name}-types" for kind in (CLICK, BUY) if not kinds[kind]]
    rows = report.good_rows + report.ignored.total()
    likely = {name for names in guess_kinds(types).values() for name in names}
    frequent = {
        name: count
        for name, count in types.items()
        if missing or name in likely or count >= 0.01 * rows
    }
    if OTHER_TYPES in types or (types and not report.profile.size and len(types) < 3):
        advice = "If these are not the event types, set --type-field. Else"
    else:
        advice = "If one is a view, cart or buy,"
    if frequent:
        flags = " and ".join(missing) or "--click-types, --cart-types or --buy-types"
        yield Finding(
            _level(
                bool(kinds[BUY] and not kinds[CLICK] and sum(types.values()) > report.good_rows)
            ),
            f"These types are ignored: {counted(frequent)}. {advice} set {flags}; "
            "--ignored-types says that they are none.",
        )


def _buys_with_no_visit(report: Report) -> Iterator[Finding]:
    profile = report.profile
    buys, sessions = profile.buys.with_row_index(), profile.sessions
    if not len(buys) or not len(sessions):
        return
    ties = _ties(buys, profile.links).join(sessions, "session")
    in_time = ties.filter(pl.col("ts").is_between("first", pl.col("last") + LATEST_BUY))
    known, matched = ties["index"].n_unique(), in_time["index"].n_unique()
    lost = len(buys) - matched
    if lost >= max(3, 0.1 * len(buys)):
        if known - matched > lost / 2:
            advice = (
                "Their sessions have clicks at other times: check --time-field, and the time zones."
            )
        else:
            advice = (
                "Their ids are not those of any click. Set --session-field to an id that clicks "
                "and buys share, or --user-field to the customer's id in both."
            )
        yield Finding(
            _level(lost > 0.9 * len(buys)),
            f"{lost:,} of {len(buys):,} buys have no visit. {advice}",
        )


def _ties(buys: pl.DataFrame, links: pl.DataFrame) -> pl.DataFrame:
    """Give the sessions that each buy may belong to: its own, or else up to 100 of its user's."""
    alone = buys.filter(session=0).drop("session")
    links = links.filter(pl.int_range(pl.len()).over("user") < 100)
    parts = buys, alone.with_columns(session="user"), alone.join(links, "user")
    return pl.concat(part["index", "session", "ts"] for part in parts)


def _unviewed_items(report: Report) -> Iterator[Finding]:
    profile = report.profile
    bought, clicked = profile.buys["item"], profile.clicked_items
    unviewed = bought.filter(~bought.is_in(clicked.implode()))
    if len(clicked) and len(unviewed) >= max(3, 0.25 * len(bought)):

        def example(keys: pl.Series) -> str:
            named = keys.filter(keys.is_in(list(profile.names))).unique().sort()
            return f", such as {profile.names[named[0]]!r}" if len(named) else ""

        yield Finding(
            _level(len(unviewed) > 0.95 * len(bought)),
            f"{len(unviewed):,} of {len(bought):,} bought items have ids that nobody viewed"
            f"{example(unviewed)}. Views have others{example(clicked)}. Set --item-field to an "
            "id that views and orders share, and not to an order line's own id.",
        )


def _heavy_ids(report: Report) -> Iterator[Finding]:
    profile = report.profile
    users = profile.links.group_by("user").len()
    for label, counts, unit, total in (
        (
            "session",
            profile.sessions["session", "clicks"],
            "clicks",
            int(profile.sessions["clicks"].sum()),
        ),
        ("user", users, "sessions", len(profile.sessions)),
    ):
        for key, count in counts.top_k(1, by=counts.columns[1]).rows():
            if count >= max(500 if label == "session" else 50, 0.05 * total):
                name = repr(profile.names.get(key, "?"))
                yield Finding(
                    _level(count > 0.5 * total and count >= 1000 and len(counts) > 1),
                    f"The {label} id {name} has {count:,} of the {total:,} {unit}. If it stands "
                    f"for none, or is a robot's, set --placeholders. Else check --{label}-field.",
                )


def _crowded_views(report: Report) -> Iterator[Finding]:
    profile = report.profile
    if profile.crowded_views > 0.05 * profile.views:
        yield Finding(
            Level.WARNING,
            f"{profile.crowded_views:,} of {profile.views:,} views have many items, up to "
            f"{profile.most_items:,}, and each item counts as a click. A list of products is no "
            "product view: check --click-types.",
        )


def _gaps(report: Report) -> Iterator[Finding]:
    """Find the kinds that begin or stop midway, where their usual rate promises 20 more events."""
    since = report.profile.complete_from // DAY
    days = {key: count for key, count in report.profile.days.items() if key[1] >= since}
    totals: dict[int, int] = {}
    for (_, day), count in days.items():
        totals[day] = totals.get(day, 0) + count
    for kind in KINDS:
        own = {day: count for (code, day), count in days.items() if code == kind.code}
        if not own:
            continue
        # A few strays, such as tests before a launch, are not its beginning or end.
        rate = sum(count * count / totals[day] for day, count in own.items()) / sum(own.values())
        active = [day for day, count in own.items() if count >= 0.1 * rate * totals[day]]
        for verb, edge, sign in (("begin", min(active), -1), ("stop", max(active), 1)):
            others = sum(total for day, total in totals.items() if (day - edge) * sign > 0)
            if others >= 0.1 * report.profile.size and others * rate >= 20:
                yield Finding(
                    Level.WARNING,
                    f"The {kind.name} events {verb} midway, on {format_instant(edge * DAY)[:10]}. "
                    f"{others / report.profile.size:.0%} of all events lie "
                    f"{'before' if sign < 0 else 'after'} that. A file may be missing, or the "
                    "event type may have been renamed.",
                )


def _future(report: Report) -> Iterator[Finding]:
    profile = report.profile
    if profile.future:
        fate = "They keep their times."
        if profile.last < profile.newest:
            fate = (
                f"The {profile.far_future:,} that are over a day ahead are moved back to the "
                f"newest of the other times, {format_instant(profile.last)}."
            )
        yield Finding(
            Level.WARNING,
            f"{profile.future:,} events are dated ahead of this machine's clock, up to "
            f"{format_instant(profile.newest)}. {fate}",
        )
