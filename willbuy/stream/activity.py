"""Read what visitors did from the input topics."""

import asyncio
from collections.abc import Callable

import numpy as np
import polars as pl

from willbuy.actions.visitors import ACTIVITY, activity_of, condensed
from willbuy.ingest.decoding import Decoder, Topic
from willbuy.ingest.registry import SchemasNeeded
from willbuy.schemas.events import MAX_AHEAD
from willbuy.schemas.settings import Settings
from willbuy.stream.kafka.lookback import records_since


async def read_activity(
    settings: Settings,
    sent_since: int,
    now: int,
    condense: Callable[[pl.DataFrame], pl.DataFrame] = condensed,
) -> pl.DataFrame:
    """Give condensed ACTIVITY. The worker has already counted the records that are refused."""
    decoder, frames = Decoder(settings), [ACTIVITY.to_frame()]
    is_one_topic = settings.topic("clicks") == settings.topic("buys")
    names: list[Topic] = ["clicks"] if is_one_topic else ["clicks", "buys"]
    for name in names:
        async for records in records_since(settings, name, sent_since):
            values = [record.value for record in records]
            try:
                decoded = decoder.decode(values, name)
            except SchemasNeeded:
                await asyncio.to_thread(decoder.fetch_schemas)
                decoded = decoder.decode(values, name)
            times = decoded.events.rows["ts"]
            if (is_ahead := times > now + MAX_AHEAD).any():  # The worker moves these back too.
                sent = [records[place].timestamp for place in decoded.records[is_ahead]]
                times[is_ahead] = np.minimum(sent, now)
            frames.append(condense(activity_of(decoded.events)))
    return condense(pl.concat(frames))
