import csv
import json

import polars as pl
import pytest

from willbuy.actions.audience import as_text, choose, write_audience
from willbuy.schemas.times import HOUR, format_instant
from willbuy.storage.predictions import parse_verdict, verdict_table

T = 1_600_000_000_000
SEEN = {"session": pl.String, "user": pl.String, "bought_at": pl.Int64}


def visit(session, user=None, probability=0.5, at=0, **more):
    message = {"id": f"{session}@{T + at}", "session": session, "probability": probability}
    message |= {"ended_at": format_instant(T + at + HOUR), "will_buy": probability > 0.05}
    message |= {"items": [{"item": item, "probability": 1} for item in ("=x", "y")], "user": user}
    return parse_verdict(json.dumps(message | more))


def audience(visits, seen=(), **options):
    return choose(verdict_table(visits), pl.DataFrame(seen, SEEN, orient="row"), HOUR, **options)


def test_each_person_is_listed_once_by_their_likeliest_visit():
    visits = [visit("a", "ann", 0.3), visit("b", "ann", 0.6), visit("ann", None, 0.7)]
    visits += [visit("c", None, 0.2), visit("c", None, 0.1, 2 * HOUR), visit("d", None, 0.01)]
    expected = [(None, "ann", 0.7), ("ann", "b", 0.6), (None, "c", 0.2)]
    assert audience(visits)["user", "session", "probability"].rows() == expected
    assert audience(visits, top=2)["session"].to_list() == ["ann", "b"]
    assert len(audience(visits, min_probability=0)) == 4


@pytest.mark.parametrize(
    ("others", "seen", "listed"),
    [
        ([], [("a", None, T + 5 * HOUR)], False),
        ([], [("b", "ann", T + 1)], False),
        ([], [("b", "ann", None), ("b", None, T + 1)], False),
        ([visit("b", "ann", at=2 * HOUR, bought=["y"])], [], False),
        ([visit("b", "ann", 0.01, 2 * HOUR)], [("b", None, T + 9 * HOUR)], False),
        ([visit("b", "ann", at=-2 * HOUR, bought=["y"])], [("b", "ann", T - 1)], True),
        ([], [("b", "bob", T + 1), ("ann", None, T + 1)], True),
    ],
)
def test_a_buy_since_under_any_session_takes_its_user_off_the_list(others, seen, listed):
    assert audience([visit("a", "ann"), *others], seen)["session"].to_list() == ["a"] * listed


def test_a_visitor_who_logs_in_later_is_that_user():
    assert audience([visit("a")], [("a", "ann", None)])["user"].to_list() == ["ann"]
    assert not len(audience([visit("a")], [("a", "ann", None), ("b", "ann", T + 1)]))


@pytest.mark.parametrize(
    "cell", ["=1+1", "+1", "-x", "@SUM(1)", "\t1", "007", "1" * 19, "1E5", "1-2", "MAR1", "TRUE"]
)
def test_a_cell_that_a_spreadsheet_would_run_or_rewrite_is_marked_as_text(cell):
    assert as_text(cell) == "'" + cell


@pytest.mark.parametrize("cell", ["", "42", "ann@shop.example", "550e8400-e29b", "mark", "1|2"])
def test_other_cells_are_left_as_they_are(cell):
    assert as_text(cell) == cell


def test_a_csv_is_guarded_and_json_lines_are_exact(tmp_path):
    chosen = audience([visit("007", 'é;=2,"', carted=["1"])])
    for name in ("out.csv", "out.jsonl"):
        write_audience(tmp_path / name, chosen)
    assert list(csv.reader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())) == [
        ["user", "session", "probability", "ended_at", "items", "carted"],
        ["é;'=2,\"", "'007", "0.5", format_instant(T + HOUR), "'=x|y", "1"],
    ]
    assert json.loads((tmp_path / "out.jsonl").read_bytes())["session"] == "007"
