"""Run a retrain once, or round after round. It joins the stream's archive to offline training."""

import signal
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from willbuy.cli.progress import shown_steps
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import SECOND, format_duration

if TYPE_CHECKING:
    from willbuy.storage.rounds import Result


@dataclass(frozen=True, slots=True)
class Retraining:
    settings: Settings
    data: list[Path]
    recipe: str
    until: int
    seed: int
    thresholds_only: bool

    def once(self) -> None:
        from willbuy.offline.training.recipes import recipe_named
        from willbuy.storage.rounds import record_round

        recipe_named(self.recipe)
        outcome, why, version = result = self._run(unattended=False)
        record_round(self.settings, result)
        if outcome != "promoted":
            raise WillbuyError(
                f"{version} was published but not promoted: it was refused. {why} "
                f"To serve it anyway, run `willbuy models promote {version}`."
            )
        typer.echo(f"{version} is now the current model. {why}")

    def repeat(self, every: int) -> None:
        if every < SECOND:
            raise WillbuyError("--every must be at least 1s.")
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: sys.exit(0))

        from willbuy.offline.retraining.schedule import repeat
        from willbuy.offline.training.recipes import recipe_named

        recipe_named(self.recipe)
        typer.echo(f"Retraining now, and then every {format_duration(every)}.")
        try:
            repeat(self.settings, every, self._round, typer.echo)
        except SystemExit:
            typer.echo("Stopped.")

    def _round(self) -> "Result":
        from willbuy.offline.retraining.round_checks import TooEarly
        from willbuy.storage.rounds import Result

        try:
            return self._run(unattended=True)
        except TooEarly as error:
            return Result("skipped", str(error))

    def _run(self, *, unattended: bool) -> "Result":
        from willbuy.offline.retraining.retrain import retrain
        from willbuy.storage.rounds import own_turn

        with shown_steps() as (say, progress), own_turn(self.settings, say):
            if not self.data:
                from willbuy.stream.session_log.archive import archive

                part = archive(self.settings, self.until)
                say(f"Archived {part.visits if part else 0:,} finished visits from the stream.")
            outcome = retrain(
                self.settings,
                self.data,
                self.recipe,
                self.until,
                seed=self.seed,
                thresholds_only=self.thresholds_only,
                unattended=unattended,
                say=say,
                progress=progress,
            )
        typer.echo(outcome.notes.summary())
        return outcome.result()
