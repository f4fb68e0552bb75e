"""`predict --scores` against a worker's state, and the proof that no score looks ahead."""

import random

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from sklearn.metrics import roc_auc_score

import willbuy
from tests.shops import START
from willbuy.engine.features.compute import Features
from willbuy.engine.sessions.blocks import Block, BlockHeader
from willbuy.engine.sessions.events import TABLE, Events
from willbuy.engine.sessions.open_sessions import Sessions
from willbuy.engine.sessions.timeline import Timeline
from willbuy.engine.sessions.watermark import OffsetRange, PartitionProgress, Watermark
from willbuy.offline.evaluation.predict import live_features, predict, predict_scores
from willbuy.offline.training.building import build_dataset
from willbuy.offline.training.run import Run
from willbuy.schemas.events import BUY, CART, CHECKOUT, CLICK, IDENTIFY, KINDS, PAGE, UNCART
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import DAY, HOUR, MAX_TIME, MIN_TIME, MINUTE, SECOND, format_instant
from willbuy.storage.history import History
from willbuy.storage.registry import Registry
from willbuy.stream.session_log.positions import Position
from willbuy.stream.step_output import StepOutput
from willbuy.stream.worker.served_model import ServedModel
from willbuy.stream.worker.shards import OwnedShards
from willbuy.stream.worker.state import WorkerState

LATER = START + 20 * DAY
COLUMNS = ["session", "user", "ts", "kind", "item", "page", "source", "price"]


def shop(seed, people, start, days):
    """People come back on two devices, log in now and then, and buy more if they are keen."""
    pick, rows = random.Random(seed), []
    for person in range(people):
        is_keen, ts = person % 3 == 0, start + pick.randrange(int(days * DAY)) // SECOND * SECOND
        for _ in range(pick.choice([1, 2, 4] if is_keen else [1, 1, 2])):
            kinds = [PAGE, CLICK, *pick.choices([CLICK, PAGE, CART, IDENTIFY], k=pick.randrange(4))]
            if pick.random() < (0.45 if is_keen else 0.05):
                kinds += [CART, pick.choice([UNCART, CHECKOUT, CHECKOUT]), BUY]
                kinds += pick.choice([[], [CLICK], [CART, BUY]])
            session, item = f"{person}{pick.choice('aab')}", str(pick.randrange(12))
            for kind in kinds:
                user = f"u{person}" if kind == IDENTIFY or pick.random() < 0.2 else ""
                page, source = f"/{pick.randrange(3) + is_keen}", pick.choice(["", "ads", "mail"])
                rows.append((session, user, ts, kind, item, page, source, 10.0 + int(item)))
                ts += pick.choice([5, 40, 200]) * SECOND
            ts += pick.choice([10 * MINUTE, 3 * HOUR, 2 * DAY])
    frame = pl.DataFrame(rows, {name: TABLE[name] for name in COLUMNS}, orient="row")
    return frame.sort("ts").unique("ts", keep="first", maintain_order=True)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    chosen = Settings(home=str(tmp_path_factory.mktemp("home")), holdout="30%")
    events = as_exported(shop(0, 1500, START, 12).filter(pl.col("ts") < LATER))
    assert willbuy.train(events, home=chosen.home).version == "v1"
    return chosen, Registry(chosen).load()


def scores_of(trained, frame, size=10**6):
    chunks = map(Events.from_frame, frame.iter_slices(size))
    return [score for batch in predict_scores(*trained, chunks) for score in batch]


def worker_output(trained, frame):
    """Give a worker's state one event at a time."""
    timeline = Timeline(0, Watermark(HOUR, [PartitionProgress("", 0, 0)]), Sessions(HOUR))
    state = WorkerState(None, ServedModel(trained[0], "stream", trained[1]), timeline)
    events, shards = Events.from_frame(frame), OwnedShards(1, {0: Position()})
    scores, predictions = [], []
    for number, ts in enumerate(frame["ts"]):
        header = BlockHeader([OffsetRange(0, number, number + 1, 1, ts, ts)])
        block = Block(header, events[number : number + 1], np.array([number])).encode()
        state.apply([(number, block)], shards, output := StepOutput())
        state.score_live(output)
        scores += output.scores
        predictions += output.predictions
    return scores, predictions


def test_a_worker_that_settles_before_each_event_gives_the_scores_of_predict(trained):
    frame = shop(1, 45, LATER, 0.3)
    scores, predictions = worker_output(trained, frame)
    assert len(scores) > 200 and scores == scores_of(trained, frame) == scores_of(
        trained, frame, 37
    )
    batch = [each for lot in predict(*trained, [Events.from_frame(frame)]) for each in lot]
    assert len(predictions) > 50 and predictions == batch[: len(predictions)]


@settings(max_examples=10)
@given(st.integers(0, 2**32), st.floats(0.1, 0.9))
def test_changing_anything_after_a_moment_changes_no_feature_up_to_it(trained, seed, share):
    """The same people do other things from then on, and the log is read in other chunks."""
    frame, other = shop(seed, 40, LATER, 0.2), shop(seed + 1, 40, LATER, 0.2)
    moment = frame["ts"][int(share * len(frame))]
    changed = pl.concat([frame.filter(pl.col("ts") <= moment), other.filter(pl.col("ts") > moment)])

    def until_then(events, size):
        found = list(live_features(*trained, map(Events.from_frame, events.iter_slices(size))))
        times = np.concatenate([prefixes.spans["now"] for prefixes, _ in found])
        return Features.concat([features for _, features in found])[times <= moment]

    one, two = until_then(frame, 1000), until_then(changed, 90)
    assert len(one) > 5
    np.testing.assert_array_equal(one.visits, two.visits)
    np.testing.assert_array_equal(one.items, two.items)
    ours, theirs = (scores_of(trained, each)[: len(one)] for each in (frame, changed))
    assert ours == theirs and ours[-1].ts <= format_instant(moment)


def test_training_sees_the_features_that_scoring_does(trained):
    data = build_dataset(History(trained[0]).past(), MIN_TIME, MAX_TIME, Run())
    events = Events.from_frame(shop(0, 1500, START, 12).filter(pl.col("ts") < LATER))
    scored = Features.concat([features for _, features in live_features(*trained, [events])])
    learnt = np.concatenate([data.prefixes.features.visits, data.after_orders.features.visits])
    assert len(learnt) > 0.99 * len(scored)
    assert set(map(bytes, learnt)) <= set(map(bytes, scored.visits))


def test_the_new_fields_mean_what_they_say(trained):
    frame = shop(2, 400, LATER, 3)
    scores = pl.DataFrame(
        [
            (s.probability, s.percentile, s.holdout, s.user, bool(s.bought))
            for s in scores_of(trained, frame)
        ],
        ["probability", "percentile", "holdout", "user", "has_ordered"],
        orient="row",
        infer_schema_length=None,
    )
    assert scores.sort("probability")["percentile"].is_sorted()
    assert (scores["percentile"] > 80).mean() == pytest.approx(0.2, abs=0.05)
    assert scores["holdout"].mean() == pytest.approx(0.3, abs=0.1)
    marks = scores.drop_nulls("user").group_by("user").agg(pl.col("holdout").n_unique())
    assert marks["holdout"].max() == 1

    visits = [each for lot in predict(*trained, [Events.from_frame(frame)]) for each in lot]
    assert all((each.return_probability is None) == bool(each.bought) for each in visits)
    keen, others = (
        np.mean(
            [
                each.return_probability
                for each in visits
                if not each.bought and (int(each.session[:-1]) % 3 == 0) == is_keen
            ]
        )
        for is_keen in (True, False)
    )
    assert keen > 1.5 * others


def test_value_follows_the_cart_and_an_order_turns_the_score_to_a_further_one(trained):
    steps = [(CLICK, "1", 11, 0), (CART, "1", 0, 2), (CART, "2", 5, 0), (UNCART, "2", 0, 0)]
    steps += [(CHECKOUT, "", 0, 0), (BUY, "1", 11, 2)]
    frame = pl.DataFrame(steps, ["kind", "item", "price", "quantity"], orient="row")
    frame = frame.with_columns(session=pl.lit("s"), ts=LATER + pl.int_range(6) * MINUTE)
    scores = scores_of(trained, frame)
    assert [each.value for each in scores] == [11, 22, 27, 22, 22, 22]
    assert [each.carted for each in scores[:4]] == [None, ["1"], ["1", "2"], ["1"]]

    at_first_order = {}
    for each in scores_of(trained, shop(4, 300, LATER, 3)):
        if each.bought:
            at_first_order.setdefault(each.session, each.probability)
    # One in three of this shop's buyers orders again, some within a minute: that is one order.
    assert np.mean(list(at_first_order.values())) == pytest.approx(0.27, abs=0.08)


def test_a_model_of_format_1_gives_none_of_the_new_fields(trained):
    chosen, version = trained
    old = replace(version.model, further_order=None, percentiles=None, returning=None)
    old = chosen, type(version)(version.name, version.folder, version.manifest, old)
    scores = scores_of(old, shop(3, 10, LATER, 1))
    assert {(each.value, each.percentile, each.holdout) for each in scores} == {(None, None, None)}


def as_exported(frame):
    names = pl.col("kind").replace_strict({kind.code: kind.name for kind in KINDS})
    return frame.with_columns(type=names).drop("kind")


def test_from_python_a_model_scores_open_visits_and_gives_features(trained):
    frame = shop(5, 60, LATER, 0.1).filter(pl.col("ts") < LATER + 2 * HOUR)
    model, events = willbuy.load(home=trained[0].home), as_exported(frame)
    scores, still_open = model.scores(events), model.score_open(events)
    assert scores["probability"].to_list() == [s.probability for s in scores_of(trained, frame)]
    is_recent = pl.col("kind").is_in([CLICK, CART]) & (pl.col("ts") >= frame["ts"].max() - HOUR)
    assert set(still_open["session"]) == set(frame.filter(is_recent)["session"])
    latest = scores.unique("session", keep="last").join(still_open, "session", "semi")
    assert still_open.drop("reasons").sort("session").equals(latest.sort("session"))
    assert still_open["reasons"].list.len().min() > 0

    assert model.features(events, live=True)["session", "ts"].equals(scores["session", "ts"])
    features, visits = model.features(events), model.predict(events)
    assert features["id"].equals(visits["id"])
    assert (features["clicks"] + features["carts"] == visits["clicks"]).all()


def test_evaluate_takes_scores_by_click_number_without_those_trained_on(trained):
    model, events = willbuy.load(home=trained[0].home), as_exported(shop(6, 200, LATER, 1))
    figures, live = model.evaluate(events), model.features(events, live=True)
    firsts = live.select("id", probability=model.scores(events)["probability"]).unique(
        "id", keep="first"
    )
    firsts = firsts.join(
        model.predict(events).select("id", buys=pl.col("bought").list.len() > 0), "id"
    )
    at_first = figures["live"]["1"]
    assert (at_first["scores"], at_first["buyers"]) == (len(firsts), firsts["buys"].sum())
    assert at_first["auc"] == pytest.approx(roc_auc_score(firsts["buys"], firsts["probability"]))
    assert figures["finished"]["sessions"] == len(firsts)

    seen = as_exported(shop(0, 1500, START, 12).filter(pl.col("ts") < START + DAY))
    assert model.evaluate(pl.concat([seen, events]))["live"]["1"]["scores"] == len(firsts)
