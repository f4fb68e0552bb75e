"""Load the kernels while the worker joins its group, so that the first click need not wait."""

import numpy as np

from willbuy.engine.counts.swap_check import LatestVisits
from willbuy.engine.counts.tables import Counts
from willbuy.engine.features.compute import compute_features
from willbuy.engine.messages import scores_of
from willbuy.engine.sessions.events import Events
from willbuy.engine.sessions.open_sessions import Sessions
from willbuy.storage.version import Version
from willbuy.stream.kafka.sending import partitions_of


def warm_up(version: Version | None) -> None:
    click, sessions = Events.of(b"session\0item\0", 1, ("session", "item")), Sessions(timeout=1)
    sessions.must_finish(click, 0)
    sessions.add(click)
    sessions.visits(np.unique(click.rows["session"]))
    visits = sessions.finish(2).visits
    LatestVisits(0).add(visits, 1)
    partitions_of([b"session"], 1)
    ends = visits.spans["last"] + 1
    features = compute_features(Counts(), visits, ends, visits, ends)
    if version:
        version.model.score(features)
        scores_of(visits, version.model.score_open(features), version.name)
