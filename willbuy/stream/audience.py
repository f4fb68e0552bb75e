"""Read what an audience is chosen from: recent predictions, and the events since."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Literal

import polars as pl
from aiokafka import ConsumerRecord, TopicPartition

from willbuy.engine.sessions.visits import LONGEST
from willbuy.ingest.decoding import Decoder
from willbuy.ingest.records import parse_each
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import BUY, MAX_AHEAD
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import MIN_TIME, parse_duration, parse_instant
from willbuy.storage.predictions import parse_verdict, verdict_table
from willbuy.stream.kafka.clients import admin, consumer, read_until
from willbuy.stream.kafka.topics import partition_counts

_SEEN = pl.Schema({"session": pl.String(), "user": pl.String(), "bought_at": pl.Int64()})


@dataclass(frozen=True, slots=True)
class Recent:
    start: int
    visits: pl.DataFrame  # the first prediction of each visit that ended since `start`
    seen: pl.DataFrame  # the users and buys of sessions, from the input topics


async def read_recent(settings: Settings, since: str, now: int) -> Recent:
    """Read since an ISO time, or for a duration that counts back from `now`.

    Where all predictions were already older than that when they were made, as in a replay, the
    duration counts back from the newest of them.
    """
    async with admin(settings) as client:
        counts = await partition_counts(client)
    topic = settings.topic("predictions")
    if topic not in counts:
        raise WillbuyError(f"There is no topic {topic}. A worker creates it; check --topic-prefix.")
    span = parse_duration(since) if since[-1:].lower() in "dhms" else None
    start = parse_instant(since) if span is None else now - span
    slack = settings.timeout_ms + MAX_AHEAD
    visits = await _visits(_read(settings, topic, counts, start - slack), start, None)
    if visits.is_empty() and span is not None:
        past = await _visits(_read(settings, topic, counts, 0), MIN_TIME, span)
        if len(past) and (past["sent"] - past["end"] > span).all():
            start, visits = past.select(pl.col("end").max()).item() - span, past

    decoder, seen = Decoder(settings), [_SEEN.to_frame()]
    inputs: dict[str, Literal["clicks", "buys"]]
    inputs = {settings.topic("buys"): "buys", settings.topic("clicks"): "clicks"}
    for topic, name in inputs.items() if len(visits) else ():
        # The clicks tell whose session a buy was in, where the buy does not.
        async for records in _read(settings, topic, counts, start - slack - LONGEST):
            events = decoder.decode([record.value for record in records], name).events
            rows = events[(events.rows["user"] != 0) | (events.rows["kind"] == BUY)].to_frame()
            bought_at = pl.when(pl.col("kind") == BUY).then("ts")
            user = pl.col("user").replace("", None)
            seen.append(rows.select("session", user, bought_at=bought_at).unique())
    return Recent(start, visits.drop("sent"), pl.concat(seen))


async def _visits(
    batches: AsyncIterator[list[ConsumerRecord]], start: int, span: int | None
) -> pl.DataFrame:
    """Keep the visits that ended since `start`, and within `span` of the newest."""
    tables = [verdict_table([]).with_columns(sent=pl.lit(0, pl.Int64))]
    async for records in batches:
        verdicts, failed = parse_each(parse_verdict, [record.value for record in records])
        sent = [record.timestamp for at, record in enumerate(records) if at not in failed]
        table = verdict_table(verdicts).with_columns(sent=pl.Series(sent, dtype=pl.Int64))
        if span is not None:
            start = max(start, (table.select(pl.col("end").max()).item() or MIN_TIME) - span)
            tables = [pl.concat(tables).filter(pl.col("end") >= start)]
        tables.append(table.filter(pl.col("end") >= start))
    return pl.concat(tables).unique("id", keep="first", maintain_order=True)


async def _read(
    settings: Settings, topic: str, counts: dict[str, int], sent_since: int
) -> AsyncIterator[list[ConsumerRecord]]:
    if not (partitions := [TopicPartition(topic, each) for each in range(counts.get(topic, 0))]):
        raise WillbuyError(f"There is no topic {topic}, so buyers cannot be told from the others.")
    async with consumer(settings) as reader:
        reader.assign(partitions)
        ends = await reader.end_offsets(partitions)
        starts = await reader.offsets_for_times(dict.fromkeys(partitions, max(sent_since, 0)))
        for partition, found in starts.items():
            reader.seek(partition, found.offset if found else ends[partition])
        async for records in read_until(reader, ends):
            yield records
