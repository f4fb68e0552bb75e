from dataclasses import replace

import numpy as np
import pytest

from willbuy.engine.models.model import Model
from willbuy.engine.models.predictors import Inputs
from willbuy.offline.training.fitting import fit, refit
from willbuy.offline.training.quality import ScoredExamples
from willbuy.offline.training.recipes import DEFAULT
from willbuy.offline.training.regression import regress
from willbuy.offline.training.run import Run


def bought_with_some_items(examples):
    """Relabel visits by which items they clicked, which no named feature tells."""
    features, labels = examples.features, examples.labels.copy()
    labels["basket"] = np.maximum.reduceat(features.keys % 11 == 0, features.bounds[:-1])
    return replace(examples, labels=labels, item_bought=features.keys % 11 == 0)


def test_the_exported_regression_expects_as_many_buyers_as_it_learnt_from(halves):
    visits = halves[0].visits
    inputs = Inputs(DEFAULT.visit, (), visits.most_clicked(5000))
    logits = regress(inputs, visits.by_visit()).logits(visits.features)
    assert (1 / (1 + np.exp(-logits))).sum() == pytest.approx(visits.buyers, rel=0.02)
    assert regress(inputs, visits[~visits.bought].by_visit()) is None


def test_the_default_recipe_takes_the_regression_where_items_themselves_matter(dataset, model):
    visits = bought_with_some_items(dataset.visits)
    train, valid, test = visits[:4000], visits[4000:6000], visits[6000:7000]
    trees = fit(replace(DEFAULT, regression=False), train, valid, Run())
    both = refit(DEFAULT, fit(DEFAULT, train, valid, Run()), train, Run())
    both = Model.from_files(Model(both, model.live).to_files()).finished
    assert (
        ScoredExamples.of(both, test).losses().mean()
        < ScoredExamples.of(trees, test).losses().mean()
    )
    alone = [both.visit(test.features[at : at + 1])[0] for at in range(200)]
    assert alone == both.visit(test.features)[:200].tolist()
