import pytest

from willbuy.demo.generate import START
from willbuy.offline.retraining.retrain import retrain
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.times import DAY
from willbuy.storage.history import History
from willbuy.storage.registry import Registry


def test_thresholds_only_keeps_the_trees_and_tunes_on_visits_they_have_not_seen(served, shop):
    outcome = retrain(served, [shop], thresholds_only=True)
    old, new = (Registry(served).load(name) for name in ("v1", outcome.version))
    for name in ("finished", "live"):
        before, after = getattr(old.model, name), getattr(new.model, name)
        assert after.visit.predictors == before.visit.predictors
        assert after.item.predictors == before.item.predictors
        assert after.visit.intercept != before.visit.intercept and after.rule != before.rule
    assert old.manifest.notes["visits"] + outcome.notes.visits == 6000


def test_thresholds_only_needs_enough_unseen_buyers_and_stores_nothing_without(served, shop):
    held = len(History(served).past())
    with pytest.raises(WillbuyError, match=r"Too few buyers.* that v1 has not seen"):
        retrain(served, [shop], until=START + 7 * DAY + DAY // 3, thresholds_only=True)
    assert (Registry(served).names(), len(History(served).past())) == (["v1"], held)
