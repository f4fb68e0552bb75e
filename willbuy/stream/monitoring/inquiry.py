"""Examine a stream from outside its workers, as `willbuy status` does."""

import asyncio
import threading
import time
from concurrent.futures import Future, as_completed
from operator import attrgetter

from msgspec.structs import replace

from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import SECOND, wall_clock
from willbuy.storage.home import home_id
from willbuy.stream.kafka.clients import connection
from willbuy.stream.monitoring.examination import examine
from willbuy.stream.monitoring.findings import Verdict
from willbuy.stream.monitoring.health import kafka_unreachable
from willbuy.stream.monitoring.overview import Overview, overview
from willbuy.stream.monitoring.summaries import HEARTBEAT, Summaries, Summary, running
from willbuy.stream.session_log.manifest import StreamManifest, read_manifest

_ANSWER_SECONDS = 5


def inquire(settings: Settings) -> Overview:
    connection(settings)  # A mistake in the settings is no outage.
    try:
        manifest = _ask_for_manifest(settings)
    except WillbuyError as error:
        return overview([], None, Verdict([kafka_unreachable(str(error))]), wall_clock())
    if not manifest:
        raise WillbuyError(
            "No worker is running, and none has run on this stream. Start one with "
            "`willbuy worker`, or check --brokers and --topic-prefix."
        )
    if not settings.home_path.is_dir() or manifest.home_id != home_id(settings):
        raise WillbuyError(
            f"This stream's workers have another home than {settings.home_path}. Set WILLBUY_HOME "
            "to the folder that they share."
        )
    return examine(settings, *_read(Summaries(settings, manifest.id)))


def _ask_for_manifest(settings: Settings) -> StreamManifest | None:
    """Ask all brokers at once, on threads that can be left behind: clients take long to give up."""

    def ask(broker: str, answer: Future[StreamManifest | None]) -> None:
        try:
            answer.set_result(asyncio.run(read_manifest(replace(settings, brokers=broker))))
        except Exception as error:
            answer.set_exception(error)

    answers = {each: Future[StreamManifest | None]() for each in settings.brokers.split(",")}
    for each in answers.items():
        threading.Thread(target=ask, args=each, daemon=True).start()
    try:
        for answer in as_completed(answers.values(), _ANSWER_SECONDS):
            if not answer.exception():
                break
    except TimeoutError:
        raise WillbuyError(
            f"Cannot reach Kafka at {settings.brokers}: no answer in {_ANSWER_SECONDS} s."
        ) from None
    return answer.result()


def _read(store: Summaries) -> tuple[list[Summary], int]:
    """Give the summaries, and the time by which to judge them.

    If no worker seems to run, this machine's clock may be wrong. One that still writes says so.
    """
    summaries = store.read()
    if running(summaries, wall_clock()) or all(each.stopped for each in summaries):
        return summaries, wall_clock()
    time.sleep(HEARTBEAT / SECOND + 1.5)
    before, summaries = set(map(attrgetter("at"), summaries)), store.read()
    return summaries, max({each.at for each in summaries} - before, default=wall_clock())
