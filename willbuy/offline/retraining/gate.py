"""Decide whether a candidate may serve, before its refit, on visits that it has not seen."""

from willbuy.engine.kernel import Array
from willbuy.offline.retraining.significance import (
    NOISE,
    Difference,
    auc_difference,
    score_difference,
)
from willbuy.offline.training.examples import Examples
from willbuy.offline.training.quality import ScoredExamples
from willbuy.offline.training.trial import HoldoutComparison, HoldoutScores, Verdict

HELD_OUT = 0.2
"""The largest share of the buyers that is held out, unless a comparison needs more."""
MIN_TO_COMPARE = 100
_LOST = 1 / 4  # A kind of event is lost when under this part of its former share of visits is left,
_MIN_EXPECTED = 20  # if that share would have made this many visits.


def held_out_since(visits: Examples, seen_until: int | None) -> int:
    """Choose when the held-out visits begin, given what the current model has seen.

    The candidate learns from the earlier half of what is new, or it would be the same as the
    current model, and the comparison would say nothing of the new data.
    """
    count = int(HELD_OUT * visits.buyers)
    unseen = 0 if seen_until is None else visits.between(seen_until).buyers
    if min(unseen, visits.buyers // 2) >= MIN_TO_COMPARE:
        count = max(min(count, unseen // 2), MIN_TO_COMPARE)
    return int(visits.labels["last"][visits.bought][-count])


def judge(comparison: HoldoutComparison, rolled_back_until: int | None = None) -> Verdict:
    """Refuse a candidate that is worse than the current model or the simple rule, or like chance.

    A first model need only beat chance. After a rollback a candidate must be better than the
    current model, on visits after those that the rejected version saw.
    """
    finished, live = comparison.finished, comparison.live
    sane, buyers = sanity_check(finished.candidate), int(finished.current.bought.sum())
    to_rule = _differences(finished, live, with_current=False)
    below_rule = ", ".join(str(each) for each in to_rule if each.is_loss)
    if not comparison.has_current:
        note = "There was no current model to compare it with."
        if sane.passed and below_rule:
            note = f"It passes as a first model, but is worse than the simple rule: {below_rule}."
        return Verdict(sane.passed, f"{sane.why} {note}")

    can_compare = buyers >= MIN_TO_COMPARE and finished.current.has_both_labels
    to_current = _differences(finished, live, with_current=True) if can_compare else []
    figures = f"on {buyers:,} buyers that neither had seen: {', '.join(map(str, to_current))}."
    if any(each.is_loss for each in to_current):
        return Verdict(False, f"It is worse than the current model {figures}")
    # When tastes turn, the way back from a model that is wrong leads through chance.
    if not (sane.passed or any(each.is_gain and each.name == "AUC" for each in to_current)):
        return sane
    is_better = any(each.is_gain for each in to_current)
    if below_rule and not is_better:  # Or else a refusal would keep a model that is worse still.
        return Verdict(False, f"It is worse than the simple rule: {below_rule}.")
    if rolled_back_until is not None and not (
        is_better and rolled_back_until <= comparison.period[0]
    ):
        return _ROLLBACK_STANDS
    if not to_current:
        lack = (
            f"The current model has no scores of {MIN_TO_COMPARE} of these buyers to compare with."
        )
        return Verdict(True, f"{sane.why} It is no worse than the simple rule. {lack}")
    how = "better than" if is_better else "as good as"
    warning = f" Both are worse than the simple rule: {below_rule}." if below_rule else ""
    return Verdict(True, f"It is {how} the current model {figures}{warning}")


def check_kinds(before: dict[str, float], now: dict[str, float], visits: int) -> Verdict | None:
    """Refuse if the held-out visits have lost a kind of event that the current model's had.

    The current model would do badly on such visits, so that a poor candidate would beat it. Lost
    buys are holes, and are left out already.
    """
    lost = [
        f"{kind} events are in {now[kind]:.1%} of the latest visits, and were in {share:.1%}"
        for kind, share in before.items()
        if kind != "buy" and share * visits >= _MIN_EXPECTED and now[kind] < _LOST * share
    ]
    if not lost:
        return None
    return Verdict(
        False,
        f"Its data has lost a kind of event: {'; '.join(lost)}. If the shop has renamed it, name "
        "the new type with a setting such as --cart-types, and take the visits that lack it out "
        "with `willbuy history drop`.",
    )


def sanity_check(scored: ScoredExamples) -> Verdict:
    """Pass a model that ranks buyers above others by more than luck would."""
    buyers = int(scored.bought.sum())
    luck = 0.5 + NOISE * ((1 / buyers + 1 / (len(scored) - buyers)) / 12) ** 0.5
    auc = scored.auc()
    figures = f"its AUC on {buyers:,} held-out buyers is {auc:.3f}, and luck reaches {luck:.3f}"
    if auc > luck:
        return Verdict(True, f"It is better than chance: {figures}.")
    advice = "Check that the buys belong to these clicks, or give more data."
    return Verdict(False, f"It is no better than chance: {figures}. {advice}")


_ROLLBACK_STANDS = Verdict(
    False,
    "The rollback stands until a candidate is better than the current model beyond noise, on "
    f"{MIN_TO_COMPARE} buyers that the rolled-back version had not seen.",
)


def _differences(
    finished: HoldoutScores, live: HoldoutScores, *, with_current: bool
) -> list[Difference]:
    """Compare the candidate with the current model, or else with the simple rule."""

    def pair(scores: HoldoutScores) -> tuple[ScoredExamples, ScoredExamples, Array]:
        if with_current:
            return scores.candidate[scores.shared], scores.current, scores.visits[scores.shared]
        return scores.candidate, scores.simple_rule, scores.visits

    ended, open_ = pair(finished), pair(live)
    differences = [auc_difference("AUC", *ended), score_difference(*ended[:2])]
    if open_[0].has_both_labels:
        differences.insert(0, auc_difference("live AUC", *open_))
    return differences
