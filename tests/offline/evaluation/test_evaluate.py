import json

import pytest

from willbuy.offline.evaluation.evaluate import evaluate, evaluate_scores
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import DAY, HOUR, format_instant

T = 1_600_000_000_000


def prediction(session, items, probability=0.5, at=0, **more):
    message = {"id": f"{session}@{T + at}", "session": session, "probability": probability}
    message |= {"ended_at": format_instant(T + at + HOUR), "will_buy": bool(items)}
    return json.dumps(message | {"items": [{"item": i, "probability": 1} for i in items]} | more)


def log(*events):
    return [
        "session,type,item,ts",
        *(f"{s},{kind},{item},{T + at}" for s, kind, item, at in events),
    ]


@pytest.fixture
def judge(tmp_path):
    def judge(predictions, truth, name="predictions.jsonl", by=evaluate, **options):
        (tmp_path / name).write_text("\n".join(predictions))
        (tmp_path / "truth").write_text("\n".join(truth))
        return by(tmp_path / name, [tmp_path / "truth"], Settings(), **options)

    return judge


@pytest.mark.parametrize("as_log", [False, True])
def test_a_submission_is_scored_by_the_challenges_formula(judge, as_log):
    buys = log(("a", "buy", "y", 0), ("a", "buy", "z", 0), ("c", "buy", "x", 0))
    truth = buys if as_log else ["a;y,z", "c;x"]
    figures = judge(["a;x,y,y", "b;x", "d;"], truth, "out.dat", sessions=10)
    assert figures.score == pytest.approx(0.2 + 1 / 3 - 0.2 - 0.2)
    assert (figures.max_score, figures.precision, figures.recall) == (2.4, 1 / 3, 0.5)
    assert (figures.jaccard, figures.auc) == (1 / 3, None)


@pytest.mark.parametrize("as_log", [False, True])
def test_only_scored_visits_count_and_each_id_once(judge, as_log):
    buys = log(("a", "buy", "x", 5), ("c", "buy", "x", 5), ("unscored", "buy", "x", 5))
    predictions = [prediction("a", "x", 0.9), prediction("b", "x"), prediction("c", "", 0.1)]
    predictions += [prediction("d", "", 0.01), prediction("a", "", 0.0)]
    figures = judge(predictions, buys if as_log else ["a;x", "c;x", "unscored;x"])
    assert (figures.sessions, figures.buyers, figures.score, figures.auc) == (4, 2, 1, 0.75)


@pytest.mark.parametrize(
    ("events", "buyers"),
    [
        ([("buy", DAY)], 1),
        ([("buy", DAY + 1)], 0),
        ([("buy", -1)], 0),
        ([("click", 2 * HOUR), ("buy", 3 * HOUR)], 0),
        ([("buy", 2 * HOUR), ("click", 3 * HOUR)], 1),
    ],
)
def test_a_late_buy_labels_its_visit_for_a_day_unless_another_has_begun(judge, events, buyers):
    truth = log(*(("a", kind, "x", at) for kind, at in [("click", 0), *events]))
    assert judge([prediction("a", "x")], truth).buyers == buyers


def test_a_log_that_names_its_separator_is_not_taken_for_a_solution_file(judge):
    truth = [line.replace(",", ";") for line in log(("a", "buy", "x", 5))]
    assert judge([prediction("a", "x")], ["sep=;", *truth]).buyers == 1


def test_visits_that_were_trained_on_are_left_out_and_that_is_said(judge):
    said, trained = [], prediction("a", "x", in_sample=True)
    assert judge([trained, prediction("b", "x")], ["a;x", "b;x"], say=said.append).buyers == 1
    assert "Left out 1 visits" in said[0]
    with pytest.raises(WillbuyError, match="trained on all 1 visits"):
        judge([trained], ["a;x"])


@pytest.mark.parametrize(
    ("predictions", "truth", "options", "message"),
    [
        (["a;x"], ["a;x"], {"name": "out.dat"}, "--sessions"),
        (["a;x", "b;x"], ["a;x"], {"sessions": 1}, "the files name 2"),
        (["a;x", "b,x"], ["a;x"], {"sessions": 9}, "line 2"),
        ([], ["a;x"], {}, "no predictions"),
        ([prediction("a", "x"), "{"], ["a;x"], {}, "line 2 is not a prediction"),
        ([prediction("a", "x", ended_at="soon")], ["a;x"], {}, "line 1 .* ended_at"),
        ([prediction("a", "x")], log(("a", "click", "x", 0)), {}, "no buys"),
    ],
)
def test_what_cannot_be_judged_is_refused_with_the_cause(
    judge, predictions, truth, options, message
):
    with pytest.raises(WillbuyError, match=message):
        judge(predictions, truth, **options)


@pytest.mark.parametrize(("sessions", "score"), [(2_378_196, 135_176), (2_312_432, 135_373)])
def test_the_challenges_answers_get_the_organisers_best_score(real_data, sessions, score):
    solution = real_data / "yoochoose/solution.dat"
    assert round(evaluate(solution, [solution], Settings(), sessions).score) == score


def score(session, at, clicks, probability, bought=()):
    message = {"session": session, "ts": format_instant(T + at), "clicks": clicks, "model": "v1"}
    return json.dumps(message | {"probability": probability, "items": [], "bought": list(bought)})


def test_scores_count_once_a_click_and_up_to_the_order_and_a_buy_may_name_a_user_alone(judge):
    scores = [score("a", 0, 1, 0.6), score("a", 5, 1, 0.01), score("a", 9, 2, 0.01, "x")]
    scores += [score("b", 0, 1, 0.3), score("a", DAY, 1, 0.7)]
    truth = ["session,user,type,item,ts", f"a,u,click,x,{T}", f",u,buy,x,{T + 7}"]
    figures = judge(scores, truth, by=evaluate_scores).by_click
    assert figures.keys() == {"1", "all"}
    assert (figures["all"].scores, figures["all"].buyers, figures["all"].auc) == (3, 1, 0.5)
    with pytest.raises(WillbuyError, match="message 2 is not a score"):
        judge([scores[0], prediction("a", [])], truth, by=evaluate_scores)
