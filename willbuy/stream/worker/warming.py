"""Load the kernels while the worker joins its group, so that the first click need not wait."""

import numpy as np

from willbuy.engine.counts.swap_check import LatestVisits
from willbuy.engine.counts.tables import Counts
from willbuy.engine.features.compute import compute_features
from willbuy.engine.sessions.blocks import Block, BlockHeader
from willbuy.engine.sessions.counted import Counted
from willbuy.engine.sessions.events import Events
from willbuy.engine.sessions.open_sessions import Sessions
from willbuy.engine.sessions.prefixes import as_open
from willbuy.engine.sessions.timeline import Timeline
from willbuy.engine.sessions.watermark import OffsetRange, PartitionProgress, Watermark
from willbuy.ingest.decoding import Decoder
from willbuy.schemas.settings import Settings
from willbuy.storage.version import Version
from willbuy.stream.kafka.sending import partitions_of


def warm_up(version: Version | None) -> None:
    Decoder(Settings()).decode(
        [b'{"session":"1","ts":"2024-01-01T00:00:00Z","item":"a"}'], "clicks"
    )
    timeline = Timeline(0, Watermark(1, [PartitionProgress("", 0, 0)]), Sessions(timeout=1))
    click = Events.of(b"session\0item\0user\0page\0", 1, ("session", "item", "user", "page"))
    read = OffsetRange(0, 0, 1, events=1, reached=2)
    list(timeline.apply(0, Block(BlockHeader([read]), click, np.zeros(1, np.int64)).encode()))
    as_open(timeline.sessions.visits(np.unique(click.rows["session"])))
    visits = (finished := timeline.finish()).visits
    LatestVisits(0).add(finished, 1)
    partitions_of([b"session"], 1)
    counted = Counted.at_ends(visits, 1)
    features = compute_features(Counts(), visits, counted.at, counted)
    if version:
        version.model.score(features)
        version.scores(visits, version.model.score_open(features))
