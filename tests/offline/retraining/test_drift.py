import pytest

from benchmarks.drift import stretches
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import DAY, parse_duration

DEFAULT_WINDOW = parse_duration(Settings().window) // DAY


@pytest.mark.parametrize("window", [DEFAULT_WINDOW, 6])
@pytest.mark.soak
def test_rounds_win_back_most_of_what_a_frozen_model_loses_when_tastes_shift(tmp_path, window):
    *_, last = stretches(tmp_path, sessions=12_000, shift=4, days=22, every=6, window=window)
    assert last.frozen < last.unshifted / 2 and last.won_back > 0.5, last
