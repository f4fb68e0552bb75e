"""The `compare` command."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from willbuy.cli.command import with_settings
from willbuy.cli.progress import shown_steps
from willbuy.cli.setting_groups import INPUT
from willbuy.schemas.settings import Settings

_PROTOCOL = {
    "time": """\
The last quarter of the visits is the test, and counts are as of each visit's end. The paper splits
at random and counts over its whole training period; --split random does that.""",
    "random": """\
A random quarter of the sessions is the test. The paper's recipes count over all of the other three
quarters, each visit left out of its own counts; default counts them as of each visit's end.
On YOOCHOOSE the paper reports 43,994 for paper-nn-plain, 49,237 for paper-nn, 49,688 for
paper-gbm, 50,493 for paper-nn-pruned and 50,793 for paper (37.8% of the best possible).""",
}
_DIFFERENCES = """\
Unlike the paper, which stops early and tunes on the quarter that it reports, this takes a quarter
of the training part for that. It judges visits, cut by the timeout, and not session ids. Only the
5,000 most clicked items have indicators, and the blend is of one network and one GBM. Beyond
1,000,000 non-buyers or 400,000 buyers, a weighted sample stands for them. The networks are trained
with Adam, where the paper has SGD."""


@with_settings(INPUT, "timeout")
def compare(
    settings: Settings,
    data: Annotated[list[Path], typer.Argument(help="Log files or folders, with buys.")],
    recipe: Annotated[
        list[str] | None, typer.Option(help="A recipe to train; repeat it. All by default.")
    ] = None,
    split: Annotated[
        Literal["time", "random"], typer.Option(help="Random is the paper's 75/25 split.")
    ] = "time",
    seed: Annotated[int, typer.Option(min=0, max=2**31, help="For the split and training.")] = 0,
) -> None:
    """Compare recipes on your data.

    Each is trained on three quarters of it, and judged on the rest. Nothing is stored.

    Example: willbuy compare shop/ --recipe default --recipe paper-gbm
    """
    from willbuy.offline.evaluation.compare import compare
    from willbuy.offline.training.recipes import RECIPES
    from willbuy.offline.training.run import Run

    rows = {}
    with shown_steps() as (say, progress):
        names = recipe or list(RECIPES)
        for name, quality in compare(settings, data, names, split, Run(seed, progress), say):
            rows[name] = quality
            say(f"Judged {name}.")
    test = rows["simple rule"]
    typer.echo(
        f"Tested on {test.visits:,} visits with {test.buyers:,} buyers; the best possible score "
        f"is {test.max_score:,.1f}.\n\n"
        f"{'Recipe':<16}{'Score':>10}{'Of best':>9}{'AUC':>7}{'Avg precision':>15}"
        f"{'Calibration error':>19}"
    )
    for name, each in rows.items():
        typer.echo(
            f"{name:<16}{each.score:>10,.1f}{each.score / each.max_score:>9.1%}{each.auc:>7.3f}"
            f"{each.average_precision:>15.3f}{each.calibration_error:>19.4f}"
        )
    typer.echo(f"\n{_PROTOCOL[split]}\n{_DIFFERENCES}")
