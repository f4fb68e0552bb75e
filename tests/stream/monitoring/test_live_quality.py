from hypothesis import given
from hypothesis import strategies as st

from willbuy.schemas.times import MINUTE
from willbuy.stream.monitoring.live_quality import PERIODS, Outcomes, Quality

VISITS = st.lists(st.tuples(st.integers(0, 80_000), st.sampled_from(["v1", "v2"])), max_size=30)


def quality_of(visits):
    one = Outcomes(1, 0.5, 1, 1, 0, 0.25)
    return Quality.merged(Quality(MINUTE, {at * MINUTE: {model: one}}) for at, model in visits)


@given(VISITS, VISITS)
def test_workers_add_up_to_what_one_would_have_seen(ours, theirs):
    merged = Quality.merged([quality_of(ours), quality_of(theirs)])
    assert merged == quality_of(ours + theirs)
    assert merged.total.visits == len(ours + theirs) and len(merged.periods) <= PERIODS


def test_months_later_the_oldest_periods_are_forgotten():
    quality = quality_of([(0, "v1"), (300_000, "v1"), (400_000, "v2")])
    assert quality.total.visits == 2 and min(quality.periods) > 0
