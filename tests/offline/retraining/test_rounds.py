import re
import shutil

import msgspec
import numpy as np
import polars as pl
import pytest

from tests.engine.random_visits import visits_from
from tests.shops import Event, events_of
from willbuy.demo.generate import START, generate
from willbuy.engine.counts.tables import Counts
from willbuy.engine.features.compute import compute_features
from willbuy.engine.sessions.open_sessions import Sessions, finish_all
from willbuy.offline.retraining.retrain import retrain
from willbuy.offline.retraining.round_checks import TooEarly
from willbuy.schemas.events import CLICK
from willbuy.schemas.times import DAY, format_instant
from willbuy.storage.history import History
from willbuy.storage.registry import Registry
from willbuy.storage.rounds import last_round

WEEK = START + 7 * DAY


def rows(path):
    table = pl.read_csv(path, has_header=False, infer_schema=False)
    return table.select(session=pl.nth(0), ts=pl.nth(1), item=pl.nth(2))


def with_buys(shop, folder, buys):
    buys.write_csv(folder / "buys.csv")
    return [shop / "clicks.dat", folder / "buys.csv"]


def shuffled(shop, folder, since=START):
    """Give the shop's files, with the buys from `since` on dealt to sessions at random."""
    is_early = pl.col("ts") < format_instant(since)
    lasts = rows(shop / "clicks.dat").unique("session", keep="last", maintain_order=True)
    lasts = lasts.filter(~is_early)
    dealt = lasts.filter(np.random.default_rng(0).random(len(lasts)) < 0.055)
    return with_buys(shop, folder, pl.concat([rows(shop / "buys.dat").filter(is_early), dealt]))


def test_a_candidate_meets_the_current_model_on_visits_that_neither_has_seen(served, shop):
    outcome = retrain(served, [shop])
    held, manifest = outcome.notes.held_out, Registry(served).load().manifest
    assert outcome.promoted and held.current.buyers >= 100
    assert WEEK < held.period[0] < held.period[1] == manifest.trained[1]
    assert "buyers that neither had seen" in manifest.notes["verdict"]["why"]


def test_a_first_model_of_shuffled_labels_is_refused_aloud(willbuy, empty, shop, tmp_path):
    done = willbuy("retrain", *shuffled(shop, tmp_path), code=1)
    assert "refused" in done.stderr and "no better than chance" in done.stderr
    assert Registry(empty).names() == ["v1"] and Registry(empty).pointer().current is None


def test_new_data_with_shuffled_labels_is_refused_once_and_not_tried_again(served, shop, tmp_path):
    data = shuffled(shop, tmp_path, since=WEEK)
    assert not retrain(served, data, unattended=True).promoted
    assert Registry(served).resolve() == "v1"
    with pytest.raises(TooEarly, match="Nothing is new"):
        retrain(served, data, unattended=True)


def test_a_day_with_a_hole_is_neither_trained_on_nor_judged_on(empty, tmp_path):
    generate(tmp_path / "shop", 12_000, days=8, holes=True)  # The last day is a Tuesday.
    outcome = retrain(empty, [tmp_path / "shop"], until=WEEK + DAY)
    ((since, until),) = outcome.notes.holes
    assert outcome.promoted and (since, until) == (WEEK, WEEK + DAY)
    assert outcome.notes.held_out.period[1] <= WEEK
    assert outcome.notes.visits == len(History(empty).past().between(START, WEEK))


@pytest.mark.parametrize(("left", "window"), [(0.02, "365d"), (0, "6d")])
def test_a_week_without_its_buys_is_out_of_training_and_of_the_buy_rates(
    empty, shop, tmp_path, left, window
):
    buys = rows(shop / "buys.dat")
    is_left = pl.col("session").cast(int) % 50 < 50 * left
    data = with_buys(shop, tmp_path, buys.filter(is_left | (pl.col("ts") >= format_instant(WEEK))))
    settings = msgspec.structs.replace(empty, window=window)
    notes = retrain(settings, data).notes
    ((since, until),) = notes.holes
    assert since < START + DAY and abs(until - WEEK) < DAY / 2
    assert notes.buyers / notes.visits > 0.045

    version, sound = Registry(settings).load(), Counts()
    for _, counted in History(settings).past().counted(since=until):
        sound.add(counted)
    visit = visits_from([("new", "unseen", "unseen", WEEK + 7 * DAY, CLICK)])
    served, wanted = (
        compute_features(counts, visit, visit.spans["last"]).column("wins")
        for counts in (version.counts(version.past(settings)), sound)
    )
    assert served == pytest.approx(wanted, rel=0.05)


@pytest.mark.soak
def test_a_candidate_meets_the_stored_scores_of_a_model_that_has_learned_its_visits(
    empty, tmp_path
):
    generate(tmp_path / "shop", 10_000, seed=1)
    first, again = retrain(empty, [tmp_path / "shop"]).notes, retrain(empty).notes
    assert "as good as the current model" in again.verdict.why
    stored, own = again.held_out.current, first.held_out.candidate
    assert (stored.auc, stored.score) == pytest.approx((own.auc, own.score))


def test_a_version_made_with_no_promote_waits_for_a_person(willbuy, served, shop):
    registry = Registry(served)
    assert "v2 passed the gate" in willbuy("retrain", shop, "--no-promote").stdout
    with pytest.raises(TooEarly, match="Nothing is new"):
        retrain(served, [shop], unattended=True)
    assert (registry.resolve(), last_round(served).outcome) == ("v1", "held")

    registry.promote("v2")
    registry.rollback()
    _, one, two = willbuy("models", "list").stdout.splitlines()
    at = r"[\d-]{10} [\d:]{5}"
    assert re.search(f"promoted {at} by retrain; restored {at} by models rollback$", one)
    assert re.search(f"promoted {at} by models promote; rolled back {at} by models rollback$", two)


def test_data_that_has_lost_its_carts_is_refused_until_a_person_accepts_it(empty, shop, tmp_path):
    buys, clicks = (rows(shop / f"{name}.dat") for name in ("buys", "clicks"))
    carts = clicks.join(buys.select("session", "item"), on=["session", "item"], how="semi")
    name = pl.when(pl.col("ts") < format_instant(WEEK)).then(pl.lit("cart"))
    kinds = {"view": clicks, "purchase": buys}
    events = [frame.with_columns(type=pl.lit(kind)) for kind, frame in kinds.items()]
    events.append(carts.with_columns(type=name.otherwise(pl.lit("renamed"))))
    pl.concat(events).write_csv(log := tmp_path / "events.csv")

    first = retrain(empty, [log], until=WEEK).notes
    assert first.kind_shares["click"] == 1 and first.kind_shares["page"] == 0
    assert first.kind_shares["cart"] == pytest.approx(first.buyers / first.visits, rel=0.05)
    assert "lost a kind of event: cart" in retrain(empty, [log]).notes.verdict.why
    assert Registry(empty).resolve() == "v1"
    Registry(empty).promote("v2")
    assert "lost a kind" not in retrain(empty).notes.verdict.why


@pytest.mark.soak
def test_on_a_real_shop_a_weaker_recipe_does_not_replace_the_default(empty, real_data):
    assert retrain(empty, [real_data / "electronics" / "events.csv"]).promoted
    weaker = retrain(empty, recipe="paper-gbm")
    assert not weaker.promoted and "worse than the current model" in weaker.notes.verdict.why


def test_buys_that_have_stopped_change_no_model(served, shop, tmp_path):
    buys = rows(shop / "buys.dat").filter(pl.col("ts") < format_instant(WEEK))
    data = with_buys(shop, tmp_path, buys)
    notes = retrain(served, data, until=WEEK + 5 * DAY).notes
    assert notes.visits <= Registry(served).manifest("v1").notes["visits"] + 10
    with pytest.raises(TooEarly, match="Nothing is new"):
        retrain(served, unattended=True)


def test_the_next_round_does_not_undo_a_rollback_but_a_person_may(served, shop):
    registry = Registry(served)
    assert retrain(served, [shop], until=WEEK + 4 * DAY).promoted
    registry.rollback()
    with pytest.raises(TooEarly):
        retrain(served, unattended=True)
    outcome = retrain(served, [shop], unattended=True)
    assert registry.resolve() == "v1" and "rollback stands" in outcome.notes.verdict.why
    said = []
    assert retrain(served, say=said.append).promoted and "This ends the rollback to v1." in said


def test_a_choice_made_during_a_round_stands(served, shop):
    registry = Registry(served)

    def choose(step, done):
        if step == "Publishing":
            registry.promote("v1")

    outcome = retrain(served, [shop], progress=choose)
    assert outcome.notes.verdict.passed and registry.resolve() == "v1"
    assert outcome.result().outcome == "refused" and "stands" in outcome.result().why


def test_a_round_replaces_a_damaged_model_though_nothing_is_new(served):
    (Registry(served).folder / "v1" / "model.json").write_text("")
    assert retrain(served, unattended=True).promoted


def test_rounds_train_on_the_window_and_prune_old_versions(served, shop):
    settings = msgspec.structs.replace(served, window="6d", keep_versions=2)
    for days in (2, 7):
        assert retrain(settings, [shop], until=WEEK + days * DAY, unattended=True).promoted
    since, until = Registry(settings).load().manifest.trained
    assert Registry(settings).names() == ["v2", "v3"] and until - since == 6 * DAY


def test_a_stream_s_dropped_visits_leave_the_disk_with_the_last_version_from_before(served):
    with History(served) as history:
        steps = finish_all([events_of([Event("late", WEEK + DAY)])], Sessions(served.timeout_ms))
        part = history.archive(steps, "stream", "topic", [])
        history.drop([part.id])
        history.commit()
    assert retrain(served).promoted and (history.folder / part.chunks[0].file).exists()
    shutil.rmtree(Registry(served).folder / "v1")
    with History(served):
        pass
    assert not (history.folder / part.chunks[0].file).exists()
