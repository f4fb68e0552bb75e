import pytest

from tests.actions.recent import T, audience, visit
from willbuy.actions.audience import to_csv
from willbuy.actions.audience_records import record_holdout, selection_of
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import HOUR, MIN_TIME


@pytest.fixture
def recorded(tmp_path):
    settings = Settings(home=str(tmp_path / "home"))
    chosen = audience([visit("007", "é"), visit("=b"), visit("c", holdout=True)])
    record_holdout(settings, chosen)
    return settings, chosen.rows


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("list.csv", to_csv),
        ("sorted.csv", lambda rows: to_csv(rows.reverse()).replace(b",", b";").replace(b"'", b"")),
        ("list.jsonl", lambda rows: rows.write_ndjson().encode()),
    ],
)
def test_a_list_finds_its_holdout_also_when_renamed_or_saved_again(recorded, tmp_path, name, saved):
    settings, rows = recorded
    (tmp_path / name).write_bytes(saved(rows))
    at = T + 100 * HOUR
    expected = [("007", "é", False, at), ("=b", None, False, at), ("c", None, True, at)]
    assert selection_of(settings, tmp_path / name, MIN_TIME).members.rows() == expected
    assert selection_of(settings, tmp_path / name, at + 1).members["ts"].min() == at + 1


def test_part_of_a_list_or_another_file_is_refused(recorded, tmp_path):
    settings, rows = recorded
    for data, words in ((to_csv(rows[:1]), "no record of a holdout"), (b"a,b\n1,2", "not a list")):
        (tmp_path / "list.csv").write_bytes(data)
        with pytest.raises(WillbuyError, match=words):
            selection_of(settings, tmp_path / "list.csv", MIN_TIME)
