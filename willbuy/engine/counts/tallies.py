"""The rows of the counts, and the loop that reads and writes them in order of time."""

from typing import NamedTuple

import numpy as np

from willbuy.engine.counts.visit_items import VisitItems
from willbuy.engine.kernel import Array, kernel
from willbuy.engine.keys import mix, slot_of
from willbuy.schemas.times import DAY

HALF_LIVES = (DAY // 4, 2 * DAY, 16 * DAY)

TALLY = np.dtype(
    [
        ("key", "<i8"),
        ("seen", "<i8"),  # its latest visit's `known`, as of which the recent counts are
        ("clicked", "<u4"),  # visits that clicked it or put it in the cart
        ("bought", "<u4"),  # visits that bought it, clicked or not
        ("carted", "<u4"),
        ("carted_won", "<u4"),  # of those, the visits that bought anything
        ("repeated", "<u4"),  # visits that clicked it more than once
        ("repeated_won", "<u4"),
        ("entered", "<u4"),  # visits that began on it
        ("entered_won", "<u4"),
        ("left", "<u4"),  # visits that ended on it
        ("left_won", "<u4"),
        ("dwell", "<f8"),  # the sum of log(1 + seconds spent on it)
        ("recent_clicked", "<f8", len(HALF_LIVES)),
        ("recent_bought", "<f8", len(HALF_LIVES)),  # clicked it and bought it
        ("recent_won", "<f8", len(HALF_LIVES)),  # clicked it and bought anything
    ]
)
"""An item's counts. A category's, and the shop's, are the sums over their items."""

PAIR = np.dtype([("key", "<i8"), ("clicked", "<u4"), ("bought", "<u4")])

SHOP = 1  # the key of the whole shop's tally

# The second and third axes of `CountsLookup.likeness`.
CLICKED, WEIGHTED, BOUGHT, RATIO = range(4)
SUM, MAX, SQUARES = range(3)


class Tables(NamedTuple):
    tallies: Array
    pairs: Array
    sizes: Array  # the rows in use in each
    limits: Array  # counting pauses when a size reaches its limit


class CountsLookup(NamedTuple):
    """What the counts held when visits were scored, with recent counts faded to each visit."""

    shop: Array  # a TALLY for each visit
    items: Array  # a TALLY for each of the visits' items
    categories: Array
    likeness: Array  # for each item, its similarities to the visit's other items

    @classmethod
    def blank(cls, to_score: VisitItems) -> "CountsLookup":
        visits, items = len(to_score.visits), len(to_score.items)
        tallies = (np.zeros(size, TALLY) for size in (visits, items, items))
        return cls(*tallies, np.zeros((items, 4, 3)))  # type: ignore[call-arg]


@kernel
def read_and_count(
    tables: Tables,
    to_score: VisitItems,
    known: CountsLookup,
    counted: VisitItems,
    turns: Array,
    done: Array,
) -> bool:
    """Read for each visit to score once `turns` of the counted ones are in, then count the rest.

    `done` holds how many were read and counted. Give False if a table needs room first.
    """
    while True:
        if done[0] < len(turns) and turns[done[0]] <= done[1]:
            _read(tables.tallies, tables.pairs, to_score.visits, to_score.items, done[0], known)
            done[0] += 1
        elif done[1] == len(counted.visits):
            return True
        elif tables.sizes[0] >= tables.limits[0] or tables.sizes[1] >= tables.limits[1]:
            return False
        else:
            if not counted.visits[done[1]].skipped:
                _count(tables, counted.visits, counted.items, done[1])
            done[1] += 1


@kernel
def _category_key(category: int) -> int:
    return mix(category + 2)  # Not 0, which would mix to SHOP.


@kernel
def _fade(tally: np.record, time: int) -> None:
    """Fade the recent counts to a time. A visit slightly out of order counts as of the newest."""
    if time > tally.seen and tally.clicked:
        for life in range(len(HALF_LIVES)):
            kept = np.exp2((tally.seen - time) / HALF_LIVES[life])
            tally.recent_clicked[life] *= kept
            tally.recent_bought[life] *= kept
            tally.recent_won[life] *= kept


@kernel
def _count(tables: Tables, visits: Array, items: Array, index: int) -> None:
    """Count a visit or, for a correction, what its late buy adds to it."""
    visit, tallies, pairs = visits[index], tables.tallies, tables.pairs
    is_new, won = not visit.is_correction, visit.bought and not visit.had_bought
    for at in range(visit.start, visit.stop):
        item = items[at]
        keys, dwell = (item.item, _category_key(item.category), SHOP), np.log1p(item.dwell / 1000)
        bought = item.bought and not item.had_bought
        for level in range(3 if item.stays else 1):
            tally = tallies[slot_of(tallies, keys[level])]
            if tally.key == 0:
                tables.sizes[0] += 1
                tally.key, tally.seen = keys[level], visit.known
            _fade(tally, visit.known)
            tally.seen = max(tally.seen, visit.known)
            tally.bought += bought
            if item.stays:
                is_first, is_last = at == visit.start, item.last_place == visit.length - 1
                tally.clicked += is_new
                tally.carted += item.carts > 0 and is_new
                tally.carted_won += item.carts > 0 and won
                tally.repeated += item.clicks > 1 and is_new
                tally.repeated_won += item.clicks > 1 and won
                tally.entered += is_first and is_new
                tally.entered_won += is_first and won
                tally.left += is_last and is_new
                tally.left_won += is_last and won
                tally.dwell += dwell * is_new
                for life in range(len(HALF_LIVES)):
                    # A late buy weighs what it would by now if it had come in time.
                    kept = 1.0 if is_new else np.exp2((visit.known - tally.seen) / HALF_LIVES[life])
                    tally.recent_clicked[life] += is_new
                    tally.recent_bought[life] += bought * kept
                    tally.recent_won[life] += won * kept
        for before in range(visit.start, at if len(pairs) else 0):
            other = items[before]
            both_clicked = is_new and item.stays > 0 and other.stays > 0
            both_bought = (
                item.bought and other.bought and not (item.had_bought and other.had_bought)
            )
            if both_clicked or both_bought:
                key = mix(item.item + other.item)
                pair = pairs[slot_of(pairs, key)]
                tables.sizes[1] += pair.key == 0
                pair.key = key
                pair.clicked += both_clicked
                pair.bought += both_bought


@kernel
def _read(
    tallies: Array, pairs: Array, visits: Array, items: Array, index: int, known: CountsLookup
) -> None:
    visit, likeness = visits[index], known.likeness
    known.shop[index] = tallies[slot_of(tallies, SHOP)]
    _fade(known.shop[index], visit.known)
    for at in range(visit.start, visit.stop):
        known.items[at] = tallies[slot_of(tallies, items[at].item)]
        known.categories[at] = tallies[slot_of(tallies, _category_key(items[at].category))]
        known.items[at].clicked -= visit.counted
        known.items[at].bought -= items[at].bought
        _fade(known.items[at], visit.known)
        _fade(known.categories[at], visit.known)
        for before in range(visit.start, at if len(pairs) else 0):
            pair = pairs[slot_of(pairs, mix(items[at].item + items[before].item))]
            if pair.key == 0:
                continue
            one, two = known.items[at], known.items[before]
            clicked = _cosine(pair.clicked - visit.counted, one.clicked, two.clicked)
            own = items[at].bought and items[before].bought
            bought = _cosine(pair.bought - own, one.bought, two.bought)
            weight = items[at].clicks + items[before].clicks
            ratio = bought / clicked * weight if clicked else 0.0
            values = (clicked, clicked * weight, bought, ratio)
            for side in (at, before):
                for kind in range(4):
                    likeness[side, kind, SUM] += values[kind]
                    likeness[side, kind, MAX] = max(likeness[side, kind, MAX], values[kind])
                    likeness[side, kind, SQUARES] += values[kind] ** 2


@kernel
def _cosine(both: int, one: int, two: int) -> float:
    """It could pass 1 only for a pair that outlived an evicted item."""
    return min(both / np.sqrt(float(one) * float(two)), 1.0) if one and two else 0.0
