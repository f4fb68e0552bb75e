from benchmarks.drift import stretches


def test_rounds_win_back_most_of_what_a_frozen_model_loses_when_tastes_shift(tmp_path):
    *_, last = stretches(tmp_path, sessions=12_000, shift=4, days=22, every=6, window=6)
    assert last.frozen < last.unshifted / 2 and last.won_back > 0.5, last
