"""One pass over JSON records that offers their mapped values to cells, and builds no objects.

JSON libraries need exact keys or make a Python object of every value. Here a key is hashed without
its case and punctuation, onward from its parent's hash, and looked up in a table that is built from
the mapping. So `context.page.path` is found whether it is nested or written `context_page_path`.
"""

from typing import NamedTuple, Self

import numpy as np

from willbuy.engine.kernel import Array, kernel
from willbuy.engine.keys import slot_of
from willbuy.ingest.cells import (
    NESTED,
    TEXT,
    FilledCells,
    Placeholders,
    bytes_array,
    hash_table,
    offer,
)
from willbuy.ingest.inlining import inlined
from willbuy.ingest.json_syntax import QUOTE, skip_literal, skip_space, skip_string, unescape
from willbuy.ingest.mapping import ELEMENT, ITEMS, RECORD, Mapping
from willbuy.schemas.events import MAX_NESTING, MAX_ORDER_ITEMS

SOUND, BROKEN, TOO_DEEP, TOO_MANY_ITEMS = 0, -1, -2, -3

# Where a value may lie other than at a node: nowhere of interest, or in a {key, value} element.
_NOWHERE, _PAIR, _PAIR_KEY, _PAIR_VALUE = -1, -2, -3, -4
_OPEN_OBJECT, _CLOSE_ARRAY, _COMMA, _COLON, _LETTER_N, _ZERO = b"{],:n0"
_PRIME = 0x100000001B3
_FOLDED = np.frombuffer(
    bytes(byte * (byte > 127 or chr(byte).isalnum()) for byte in range(256)).lower(), np.uint8
)
_MAX_EMBEDDED = 64

_NODE = np.dtype(
    [(name, "i8") for name in ("key", "first", "stop", "items_rank", "marks", "holds_json")]
)
_LEVEL = np.dtype([(name, "i8") for name in ("closer", "node", "row")])
PROGRESS = np.dtype(
    [(name, "i8") for name in ("spare", "elements", "max_elements", "marks", "embedded")]
)


class PathTable(NamedTuple):
    nodes: Array  # a hash table of _NODE, whose `first` and `stop` bound its targets
    targets: Array  # rows of a column and a rank
    placeholders: Placeholders
    record: int  # the nodes at the roots
    element: int
    key: int  # the hashes of the names in a {key, value} or {name, value} element
    name: int
    value: int

    @classmethod
    def of(cls, mapping: Mapping) -> Self:
        nodes, targets = dict[int, tuple[int, ...]](), list[tuple[int, int]]()
        for path, node in mapping.nodes.items():
            first = len(targets)
            targets += node.ranks.items()
            about = first, len(targets), node.ranks.get(ITEMS, 0), node.marks, node.holds_json
            # The kernel folds only the case of ASCII.
            cases = (str, str.lower, str.upper, str.title, str.capitalize)
            spellings = {path[0] + case(each) for each in node.spellings for case in cases}
            nodes |= dict.fromkeys(map(_hash, {path} | spellings), about)
        table = hash_table(np.array([(key, *about) for key, about in nodes.items()], _NODE))
        record, element = (slot_of(table, _hash(root)) for root in (RECORD, ELEMENT))
        key, name, value = map(_hash, ("key", "name", "value"))
        placeholders = Placeholders.of(mapping)
        return cls(table, np.array(targets), placeholders, record, element, key, name, value)


def _hash(name: str) -> int:
    text = bytes_array(name.encode())
    return _hash_onward(1, text, 0, len(text))


@kernel
def scan(
    text: Array,
    spare: int,
    starts: Array,
    stops: Array,
    paths: PathTable,
    out: FilledCells,
    outcomes: Array,
) -> int:
    """Scan records that each end in a NUL, and give the number of their elements.

    From `spare` on, `text` has room for twice the records' size, for strings without their escapes.
    If the elements outnumber `out.owners`, the scan must be repeated with more room: the last row
    takes all that do not fit.
    """
    levels, progress = np.empty(MAX_NESTING, _LEVEL), np.zeros(1, PROGRESS)
    embedded = np.empty((_MAX_EMBEDDED, 2), np.int64)
    now = progress[0]
    now.spare = spare
    for record in range(len(starts)):
        now.max_elements, now.marks, now.embedded = now.elements + MAX_ORDER_ITEMS, 0, 0
        at, node, outcome = skip_space(text, starts[record]), paths.record, BROKEN
        part = 0
        while text[at] == _OPEN_OBJECT or part:
            stop = _scan_value(text, at, node, record, paths, out, levels, embedded, progress)
            if not part:
                outcome = SOUND if stop == stops[record] else min(stop, BROKEN)
            elif stop == TOO_MANY_ITEMS:  # Other damage to JSON in a string costs only its fields.
                outcome = stop
            if outcome != SOUND or part == now.embedded:
                break
            at, node, part = embedded[part, 0], embedded[part, 1], part + 1
        outcomes[record], out.marks[record] = outcome, now.marks
    return int(now.elements)


@inlined
def _scan_value(
    text: Array,
    at: int,
    node: int,
    record: int,
    paths: PathTable,
    out: FilledCells,
    levels: Array,
    embedded: Array,
    progress: Array,
) -> int:
    """Give the place behind the value at `at`, or what is wrong with it."""
    nodes, now, is_outermost = paths.nodes, progress[0], node == paths.record
    depth, row = 0, record
    pair_node, pair_start, pair_stop, pair_form = _NOWHERE, 0, 0, 0
    while True:
        # 1. Read a scalar, or open an object or array.
        start, stop, form = at, at + 1, NESTED
        is_opened = text[np.uint64(at)] | 32 == _OPEN_OBJECT
        if is_opened:
            if depth == MAX_NESTING:
                return TOO_DEEP
            level = levels[np.uint64(depth)]
            level.closer, level.node, level.row = text[at] + 2, node, row
            depth, at = depth + 1, at + 1
        elif text[np.uint64(at)] == QUOTE:
            at, is_escaped = skip_string(text, at)
            start, stop, form = start + 1, at - 1, TEXT
            is_json = node >= 0 and nodes[node].holds_json and is_outermost and row == record
            if at > 0 and node != _NOWHERE and (is_escaped or is_json):
                start, stop = now.spare, unescape(text, start, stop, now.spare)
                text[stop], now.spare = 0, stop + 1
                if is_json and now.embedded < _MAX_EMBEDDED and node != paths.record:
                    embedded[now.embedded, 0] = skip_space(text, start)
                    embedded[now.embedded, 1] = node
                    now.embedded += 1
        else:
            at, form = skip_literal(text, at)
            stop = start if text[start] == _LETTER_N else at
        if at < 0:
            return BROKEN

        # 2. Offer it to the cells of its node. A pair waits for both its key and its value.
        if node < _NOWHERE:
            if node == _PAIR:
                pair_node, pair_form = _NOWHERE, 0
            elif node == _PAIR_KEY and form == TEXT:
                pair_node = _child(nodes, levels[depth - 2].node, text, start, stop)
            elif node == _PAIR_VALUE and not is_opened and stop > start and not pair_form:
                pair_start, pair_stop, pair_form = start, stop, form
            if pair_node >= 0 and pair_form:
                node, start, stop, form = pair_node, pair_start, pair_stop, pair_form
        if node >= 0 and not (is_opened and node == paths.element):
            now.marks |= nodes[node].marks
            for target in range(nodes[node].first, nodes[node].stop):
                column, rank = paths.targets[target, 0], paths.targets[target, 1]
                offer(text, start, stop, form, out.cells, row, column, rank, paths.placeholders)

        # 3. Close what ends here.
        at = skip_space(text, at)
        while depth and text[np.uint64(at)] == levels[np.uint64(depth - 1)].closer:
            depth, at, is_opened = depth - 1, skip_space(text, at + 1), False
        if not depth:
            return at
        if not is_opened:
            if text[np.uint64(at)] != _COMMA:
                return BROKEN
            at = skip_space(text, at + 1)

        # 4. Find the node of the next value.
        level = levels[np.uint64(depth - 1)]
        node, row = level.node, level.row
        if level.closer != _CLOSE_ARRAY:
            if text[np.uint64(at)] != QUOTE:
                return BROKEN
            start = at + 1
            at, is_escaped = skip_string(text, at)
            stop = at - 1
            if at < 0:
                return BROKEN
            at = skip_space(text, at)
            if text[np.uint64(at)] != _COLON:
                return BROKEN
            at = skip_space(text, at + 1)
            if is_escaped and node != _NOWHERE:
                start, stop = now.spare, unescape(text, start, stop, now.spare)
            if node >= 0:
                node = _child(nodes, node, text, start, stop)
            elif node == _PAIR:
                name = _hash_onward(1, text, start, stop)
                is_key = name == paths.key or name == paths.name
                node = _PAIR_KEY if is_key else _PAIR_VALUE if name == paths.value else _NOWHERE
            elif node != _PAIR_VALUE:  # GA4 wraps a value: {"int_value": 3}
                node = _NOWHERE
        elif node < 0:
            node = _NOWHERE
        elif nodes[node].items_rank:
            if now.elements == now.max_elements:
                return TOO_MANY_ITEMS
            element = min(now.elements, len(out.owners) - 1)
            out.owners[element], out.ranks[element] = record, nodes[node].items_rank
            node, row = paths.element, len(out.marks) + element
            now.elements += 1
        else:
            first = slot_of(nodes, (nodes[node].key ^ _ZERO) * _PRIME)  # as in contexts.0.id
            node = first if is_opened and nodes[first].key else _PAIR


@inlined
def _child(nodes: Array, parent: int, text: Array, start: int, stop: int) -> int:
    node = slot_of(nodes, _hash_onward(nodes[parent].key, text, start, stop))
    return node if nodes[node].key and node != parent else _NOWHERE


@kernel
def _hash_onward(key: int, text: Array, start: int, stop: int) -> int:
    for at in range(start, stop):
        folded = _FOLDED[text[np.uint64(at)]]
        key = (key ^ folded) * _PRIME if folded else key
    return key
