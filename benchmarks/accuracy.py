"""The default recipe beside the paper's GBM on real shops, with paired bootstrap intervals.

    WILLBUY_TEST_DATA=... python benchmarks/accuracy.py                # rolling validation windows
    WILLBUY_TEST_DATA=... python benchmarks/accuracy.py --test-quarter # the published figures

Choose features and settings on the validation windows, which end where the test quarter begins.
"""

import argparse
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from willbuy.engine.features.compute import bounds_of
from willbuy.engine.models.decision import best_baskets, likeliest_first, top
from willbuy.ingest.files.reader import Log, read_log
from willbuy.offline.retraining.retrain import add_logs, retrain
from willbuy.offline.training.building import build_dataset
from willbuy.offline.training.examples import Dataset
from willbuy.offline.training.fitting import fit
from willbuy.offline.training.quality import CLICK_NUMBERS, ScoredExamples, simple_rule
from willbuy.offline.training.recipes import RECIPES
from willbuy.offline.training.run import Run
from willbuy.offline.training.side_models import (
    fit_returning,
    leavers,
    rule_of_returns,
    scored_returns,
)
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MAX_TIME, MIN_TIME
from willbuy.storage.history import History
from willbuy.storage.registry import Registry

SHOPS = {
    "electronics": {},
    "merch-store": {},
    "electronics/events.csv": {},
    "ga4": {"tracker": "ga4"},
}
Windows = tuple[tuple[float, float], ...]
VALIDATION = ((0.45, 0.55), (0.55, 0.65), (0.65, 0.75))  # shares of the visits, by last click
TEST = ((0.75, 1.0),)

METRICS: dict[str, Callable[[ScoredExamples], float]] = {
    "AUC": ScoredExamples.auc,
    "average precision": ScoredExamples.average_precision,
    "score": lambda answers: float(answers.gains().sum()),
}


@dataclass
class Results:
    """ScoredExamples on all windows, one for each seed."""

    ours: list[ScoredExamples] = field(default_factory=list)
    paper: list[ScoredExamples] = field(default_factory=list)
    live: list[ScoredExamples] = field(default_factory=list)
    live_rule: list[ScoredExamples] = field(default_factory=list)
    lengths: np.ndarray = field(default_factory=lambda: np.empty(0))


def dataset_of(log: Log) -> Dataset:
    with tempfile.TemporaryDirectory() as home, History(Settings(home=home)) as history:
        add_logs(history, log, MAX_TIME, lambda _: None, Run())
        return build_dataset(history.past(), MIN_TIME, MAX_TIME, Run())


def measure(log: Log, dataset: Dataset, windows: Windows, seeds: int) -> Results:
    lasts, results = np.append(dataset.visits.labels["last"], MAX_TIME), Results()
    periods = [[int(lasts[int(share * len(dataset.visits))]) for share in each] for each in windows]
    results.lengths = dataset.between(periods[0][0], periods[-1][1]).prefixes.at_clicks.labels[
        "length"
    ]
    for seed in range(seeds):
        parts = []
        for since, until in periods:
            with tempfile.TemporaryDirectory() as home:
                outcome = retrain(Settings(home=home), log, until=since, seed=seed)
                model = Registry(Settings(home=home)).load(outcome.version).model
            known, test = dataset.visits.between(until=since), dataset.between(since, until)
            split = len(known) * 3 // 4
            paper = fit(RECIPES["paper-gbm"], known[:split], known[split:], Run(seed))
            on_visits = [ScoredExamples.of(each, test.visits) for each in (model.finished, paper)]
            earlier, prefixes = dataset.prefixes.between(until=since), test.prefixes.at_clicks
            on_prefixes = [
                ScoredExamples.of(model.live, prefixes),
                simple_rule(earlier.at_clicks, prefixes),
            ]
            parts.append(on_visits + on_prefixes)
        lists = results.ours, results.paper, results.live, results.live_rule
        for answers, pieces in zip(lists, zip(*parts, strict=True), strict=True):
            columns = (
                [getattr(each, name) for each in pieces] for name in ScoredExamples.__slots__
            )
            answers.append(ScoredExamples(*map(np.concatenate, columns)))
    return results


def mean(
    metric: Callable[[ScoredExamples], float], runs: list[ScoredExamples], rows: np.ndarray
) -> float:
    return float(np.mean([metric(answers[rows]) for answers in runs]))


def print_finished(results: Results, resamples: int) -> None:
    everyone, random = np.arange(len(results.ours[0])), np.random.default_rng(0)
    draws = [random.choice(everyone, len(everyone)) for _ in range(resamples)]
    whole = results.ours[0].quality()
    print(f"{whole.visits:,} visits, {whole.buyers:,} buyers, best score {whole.max_score:.1f}\n")
    print("| | paper-gbm | default | Gain (95% interval) |\n|---|---|---|---|")
    for name, metric in METRICS.items():
        paper, ours = mean(metric, results.paper, everyone), mean(metric, results.ours, everyone)
        gains = [mean(metric, results.ours, at) - mean(metric, results.paper, at) for at in draws]
        low, high = np.quantile(gains, [0.025, 0.975])
        f = ".1f" if name == "score" else ".3f"
        gain = f"{ours - paper:+{f}} ({low:+{f}} to {high:+{f}})"
        print(f"| {name} | {paper:{f}} | {ours:{f}} | {gain} |")
    for name in ("log_loss", "calibration_error"):
        paper, ours = (figure(name, runs, everyone) for runs in (results.paper, results.ours))
        print(f"| {name.replace('_', ' ')} | {paper:.4f} | {ours:.4f} | |")


def figure(name: str, runs: list[ScoredExamples], rows: np.ndarray) -> float:
    return mean(lambda answers: getattr(answers.quality(), name), runs, rows)


def print_live(results: Results) -> None:
    print("\n| Click | Buyers | AUC (simple rule) | Buyers in the top 10% | Predicted | Actual |")
    print("|---|---|---|---|---|---|")
    groups = {str(number): results.lengths == number for number in CLICK_NUMBERS}
    for label, rows in (groups | {"all": results.lengths > 0}).items():
        if quality := (own := results.live[0][rows]).quality():
            aucs, tops = (
                [figure(name, runs, rows) for runs in (results.live, results.live_rule)]
                for name in ("auc", "buyers_in_top_tenth")
            )
            predicted = mean(
                lambda each: np.average(each.probability, weights=each.weights), results.live, rows
            )
            noise = 1.96 * np.sqrt(own.buy_rate * (1 - own.buy_rate) / quality.visits)
            actual = f"{own.buy_rate:.1%}" + ("" if label == "all" else f" ± {noise:.1%}")
            print(
                f"| {label} | {quality.buyers:,} | {aucs[0]:.3f} ({aucs[1]:.3f}) "
                f"| {tops[0]:.0%} ({tops[1]:.0%}) | {predicted:.1%} | {actual} |"
            )


def print_returns(dataset: Dataset, window: tuple[float, float], seeds: int) -> None:
    """Judge who buys within 7 days, on a share of the visits whose 7 days are over."""
    left = leavers(dataset.visits)
    start, stop = (int(share * len(left)) for share in window)
    known, test = left[:start], left[start:stop]
    stages = [fit_returning(known, Run(seed)) for seed in range(seeds)]
    if all(stages):
        earlier = dataset.visits.between(until=int(test.labels["last"][0]))
        split = len(earlier) * 3 // 4
        finished = fit(RECIPES["default"], earlier[:split], earlier[split:], Run())
        own = np.mean([scored_returns(test, stage(test.features)).auc() for stage in stages])
        rule = scored_returns(test, rule_of_returns(test))
        plain = scored_returns(test, finished.visit(test.features)).auc()
        print(
            f"\nWithin 7 days ({len(test):,} visits, {rule.bought.sum()} led to a buy), AUC: "
            f"return_probability {own:.3f}, the rule {rule.auc():.3f}, probability {plain:.3f}"
        )


def basket_jaccards(file: Path) -> tuple[np.ndarray, np.ndarray]:
    """Give each buyer's Jaccard by the challenge winners' threshold, and by the best basket."""
    rows = pl.read_csv(file).sort("session", maintain_order=True)
    sizes = rows.group_by("session", maintain_order=True).len()["len"].to_numpy()
    bounds = bounds_of(sizes.astype(np.int64))
    order = likeliest_first(bounds, rows["probability"].to_numpy(writable=True))
    ranked, bought = rows["probability"].to_numpy()[order], rows["bought"].to_numpy()[order] > 0

    def jaccards(chosen: np.ndarray) -> np.ndarray:
        both, either = (
            np.add.reduceat(x, bounds[:-1], dtype=int) for x in (chosen & bought, chosen | bought)
        )
        return both / either.clip(1)

    return jaccards(ranked > 0.394), jaccards(top(bounds, best_baskets(bounds, ranked)[0]))


def print_baskets(file: Path, resamples: int) -> None:
    theirs, ours = basket_jaccards(file)
    random = np.random.default_rng(0)
    gains = [random.choice(ours - theirs, len(ours)).mean() for _ in range(resamples)]
    low, high = np.quantile(gains, [0.025, 0.975])
    print(
        f"Mean Jaccard of {len(ours):,} buyers: threshold {theirs.mean():.4f}, expected Jaccard "
        f"{ours.mean():.4f}, gain {(ours - theirs).mean():+.4f} ({low:+.4f} to {high:+.4f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--test-quarter", action="store_true")
    parser.add_argument("--shop", choices=SHOPS, action="append")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--resamples", type=int, default=500)
    options = parser.parse_args()
    if not (folder := os.environ.get("WILLBUY_TEST_DATA")):
        parser.error("WILLBUY_TEST_DATA must name the folder of real shop logs")
    for shop in options.shop or SHOPS:
        print(f"\n## {shop}\n")
        windows = TEST if options.test_quarter else VALIDATION
        log = read_log([Path(folder, shop)], Settings(**SHOPS[shop]))
        results = measure(log, dataset := dataset_of(log), windows, options.seeds)
        print_finished(results, options.resamples)
        print_live(results)
        print_returns(dataset, (windows[0][0], windows[-1][1]), options.seeds)
    if not options.shop:
        print("\n## Baskets\n")
        print_baskets(Path(folder, "yoochoose", "item-probabilities.csv"), options.resamples)


if __name__ == "__main__":
    main()
