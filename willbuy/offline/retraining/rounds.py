"""A round of retraining: wait for any other, archive the stream if no files are given, retrain."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from willbuy.offline.retraining.retrain import retrain
from willbuy.offline.retraining.round_checks import TooEarly
from willbuy.offline.training.recipes import recipe_named
from willbuy.offline.training.run import Progress
from willbuy.schemas.settings import Settings
from willbuy.storage.rounds import Result, record_round, retrain_lock


@dataclass(frozen=True, slots=True)
class Retraining:
    """What each round is to do. The schedule sends it to the round's process."""

    settings: Settings
    data: list[Path]
    recipe: str
    until: int
    seed: int
    thresholds_only: bool
    no_promote: bool
    unattended: bool

    def __post_init__(self) -> None:
        recipe_named(self.recipe)

    def run(self, say: Callable[[str], None], progress: Progress) -> tuple[Result, str]:
        """Run a round. Give its result, and a summary of the version if it made one."""
        with retrain_lock(self.settings, say):
            if not self.data:
                self._archive(say)
            try:
                published = retrain(
                    self.settings,
                    self.data,
                    self.recipe,
                    self.until,
                    seed=self.seed,
                    thresholds_only=self.thresholds_only,
                    unattended=self.unattended,
                    no_promote=self.no_promote,
                    say=say,
                    progress=progress,
                )
            except TooEarly as error:
                if not self.unattended:
                    raise
                return Result("skipped", str(error)), ""
            if not self.unattended:  # The schedule records its own rounds, failed ones too.
                record_round(self.settings, published.result())
        return published.result(), published.notes.summary()

    def _archive(self, say: Callable[[str], None]) -> None:
        # Imported here, so that training on files does not load the Kafka clients.
        from willbuy.stream.session_log.archive import archive

        part = archive(self.settings, self.until)
        say(f"Archived {part.visits if part else 0:,} finished visits from the stream.")
