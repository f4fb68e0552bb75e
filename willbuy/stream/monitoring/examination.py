"""Read what the workers and the retrainer say of themselves, and judge it."""

from willbuy.actions.lift import last_lift
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import parse_duration
from willbuy.storage.rounds import last_round
from willbuy.stream.monitoring.health import judge
from willbuy.stream.monitoring.overview import Overview, overview
from willbuy.stream.monitoring.summaries import Summary


def examine(settings: Settings, summaries: list[Summary], now: int) -> Overview:
    latest = last_round(settings)
    verdict = judge(summaries, latest, parse_duration(settings.patience), now)
    try:
        lift = last_lift(settings)
    except WillbuyError as error:  # It is no reason to give no verdict.
        lift, verdict.notes = None, [*verdict.notes, str(error)]
    return overview(summaries, latest, verdict, now, lift)
