import pytest

from tests.engine.random_visits import at_ends, visits_from
from tests.shops import START
from willbuy.engine.counts.tables import Counts
from willbuy.engine.features.compute import compute_features
from willbuy.schemas.events import BUY, CLICK
from willbuy.schemas.times import DAY, MINUTE

EVERY = {"good": 5, "poor": 50}  # One in so many visits to the item buys it.


@pytest.mark.parametrize("days", [1, 183, 3650])
@pytest.mark.parametrize(("item", "rate"), [("good", 0.2), ("poor", 0.02), ("new", 0.11)])
def test_rates_that_have_faded_give_way_to_the_all_time_rates(days, item, rate):
    rows = []
    for at in range(1000):
        for name, every in EVERY.items():
            kinds = [CLICK] + [BUY] * (at % every == 0)
            rows += [(f"{name}{at}", name, "", START + at * MINUTE, kind) for kind in kinds]
    (counts := Counts()).add(at_ends(visits_from(rows)))
    later = visits_from([("later", item, "", START + days * DAY, CLICK)])
    features = compute_features(counts, later, later.spans["last"])
    for name in ("sells", "sells_6h", "wins"):
        assert features.column(name) == pytest.approx([rate], abs=0.005)
