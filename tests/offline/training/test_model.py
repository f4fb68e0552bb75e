import re

import numpy as np
import pytest
import xgboost

from willbuy.engine.models.model import Model
from willbuy.engine.models.predictors import NODE, Inputs, blend
from willbuy.offline.training.boosting import export, matrix_of, prior
from willbuy.offline.training.recipes import DEFAULT
from willbuy.offline.training.run import Run
from willbuy.schemas.errors import WillbuyError


@pytest.mark.parametrize("item", [(), DEFAULT.item])
@pytest.mark.parametrize("indicators", [0, 100])
def test_exported_trees_predict_what_xgboost_does(halves, item, indicators):
    known, later = halves[0].visits, halves[1].visits[:500]
    inputs = Inputs(DEFAULT.context, item, np.unique(known.features.keys)[:indicators].tobytes())
    train, test = (each.by_item() if item else each.by_visit() for each in (known, later))
    booster = DEFAULT.learners[0].grow(inputs, train, None, 15, Run())
    theirs = booster.predict(xgboost.DMatrix(matrix_of(inputs, test)))
    ours = blend((export(booster, inputs, prior(train)),), test.features)
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_indicators_mark_the_clicked_items_and_with_minus_one_the_item_in_question(dataset):
    features = dataset.visits.features[:60]
    keys = np.unique(features.keys)[::2]
    visits = [features[at : at + 1].keys for at in range(60)]
    by_visit = Inputs(("clicks",), (), keys.tobytes()).indicators(features).toarray()
    by_item = Inputs((), ("dwell",), keys.tobytes()).indicators(features).toarray()
    assert by_visit.tolist() == [[key in visit for key in keys] for visit in visits]
    assert by_item.tolist() == [
        [-1 if key == item else key in visit for key in keys] for visit in visits for item in visit
    ]


@pytest.mark.parametrize("score", [Model.score, Model.score_open])
def test_a_visit_scores_alone_as_in_a_batch_and_after_a_reload(model, halves, score):
    features, loaded = halves[1].visits.features[:3000], Model.from_files(model.to_files())
    batch = score(model, features)
    assert 0 < batch.will_buy.sum() < 3000
    for at in range(0, 3000, 29):
        alone, basket = score(loaded, features[at : at + 1]), slice(*batch.bounds[at : at + 2])
        assert (alone.probability[0], alone.will_buy[0]) == (
            batch.probability[at],
            batch.will_buy[at],
        )
        assert alone.item_rows.tolist() == batch.item_rows[basket].tolist()
        assert alone.item_probability.tolist() == sorted(batch.item_probability[basket])[::-1]
    assert len(score(model, features[:0]).probability) == 0


def test_only_likely_buyers_get_a_basket_but_every_open_visit_gets_likely_items(model, halves):
    features = halves[1].visits.features
    finished = model.score(features)
    np.testing.assert_array_equal(np.diff(finished.bounds) > 0, finished.will_buy)
    assert np.diff(model.score_open(features).bounds).min() == 1


def test_reasons_name_features_in_words_and_mostly_point_the_way_of_the_score(model, halves):
    features = halves[1].prefixes.features[:500]
    reasons, order = model.reasons(features), model.score_open(features).probability.argsort()
    assert any(
        re.match(r"browsing for \d+ minutes \(", reason) for each in reasons for reason in each
    )
    assert not any(": " in reason for each in reasons for reason in each)
    assert "raises" in reasons[order[-1]][0] and "lowers" in reasons[order[0]][0]


def test_an_unusable_model_is_refused_in_words(model):
    files, nodes = model.to_files(), model.live.visit.predictors[0].nodes
    astray = np.frombuffer(nodes, NODE).copy()
    astray["left"][0] = 2**31
    body = files["model.msgpack"]
    damaged = {
        "missing": {"model.json": files["model.json"]},
        "another format": files | {"model.json": b'{"format":9,"feature_definition":1}'},
        "truncated": files | {"model.msgpack": body[:-9]},
        "unknown features": files | {"model.msgpack": body.replace(b"gap_max", b"gap_xxx")},
        "points outside": files | {"model.msgpack": body.replace(nodes, astray.tobytes())},
    }
    for words, each in damaged.items():
        with pytest.raises(WillbuyError, match=words):
            Model.from_files(each)
