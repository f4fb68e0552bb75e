import pytest

from willbuy.engine.holdout import is_held_out
from willbuy.engine.sessions.events import keys_of


def test_a_holdout_has_its_share_keeps_its_members_and_is_independent_of_another_homes():
    keys = keys_of(list(map(str, range(50_000))))
    tenth, fifth = is_held_out(keys, "home", 0.1), is_held_out(keys, "home", 0.2)
    assert (tenth.mean(), fifth.mean()) == pytest.approx((0.1, 0.2), abs=0.006)
    assert fifth[tenth].all() and not is_held_out(keys, "home", 0).any()
    assert is_held_out(keys, "other", 0.1)[tenth].mean() == pytest.approx(0.1, abs=0.015)
