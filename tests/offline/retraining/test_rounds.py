import shutil

import msgspec
import numpy as np
import polars as pl
import pytest

from tests.shops import Event, events_of
from willbuy.demo.generate import START, generate
from willbuy.engine.sessions.open_sessions import Sessions, finish_all
from willbuy.offline.retraining.retrain import retrain
from willbuy.offline.retraining.round_checks import TooEarly
from willbuy.schemas.times import DAY, format_instant
from willbuy.storage.history import History
from willbuy.storage.registry import Registry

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
