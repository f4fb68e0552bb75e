"""What a version said of each held-out example, before it was refitted on them.

The version itself has since learned from those visits. With these scores, a later candidate that
holds out the same ones can still be compared with it, visit by visit.
"""

import io
from typing import Literal, TypeAlias

import numpy as np

from willbuy.engine.kernel import Array
from willbuy.offline.training.examples import Examples
from willbuy.offline.training.quality import ScoredExamples
from willbuy.storage.version import Version

FILE = "held_out.npz"

Part: TypeAlias = Literal["finished", "live"]

_COLUMNS = {"probability": "<f8", "will_buy": "?", "jaccard": "<f8"}
_SCORE = np.dtype([("key", "<i8"), *_COLUMNS.items()])


def encode(**parts: tuple[Examples, ScoredExamples]) -> bytes:
    """Give the file for the examples and scores of each `Part`."""
    tables = {
        part: np.rec.fromarrays(
            [_keys(examples), *(getattr(scored, name) for name in _COLUMNS)], _SCORE
        )
        for part, (examples, scored) in parts.items()
    }
    np.savez(buffer := io.BytesIO(), allow_pickle=False, **tables)
    return buffer.getvalue()


def look_up(version: Version, part: Part, examples: Examples) -> tuple[Array, ScoredExamples]:
    """Give the places of those examples that the version held out too, and its scores of them."""
    stored = np.empty(0, _SCORE)
    if (path := version.folder / FILE).exists():  # Versions of format 1 have none.
        with np.load(path) as tables:
            stored = tables[part]
    _, places, rows = np.intersect1d(_keys(examples), stored["key"], return_indices=True)
    scores = {name: stored[name][rows] for name in _COLUMNS}
    bought, weights = examples.bought[places], examples.weights[places]
    return places, ScoredExamples(**scores, bought=bought, weights=weights)


def _keys(examples: Examples) -> Array:
    """Identify examples with their labels: a score says nothing once a late buy has changed one."""
    labels = examples.labels
    lengths = labels["length"] << 10
    keys: Array = labels["session"] + (labels["last"] << 20) + lengths + labels["basket"]
    return keys
