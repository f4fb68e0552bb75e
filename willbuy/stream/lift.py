"""Read what a lift needs from the topics."""

import msgspec

from willbuy.actions.experiment import Orders, buys_and_links
from willbuy.actions.selection import Crossings
from willbuy.engine.sessions.visits import LONGEST
from willbuy.ingest.records import parse_each
from willbuy.schemas.events import MAX_AHEAD
from willbuy.schemas.messages import Score
from willbuy.schemas.settings import Settings
from willbuy.schemas.times import wall_clock
from willbuy.stream.activity import read_activity
from willbuy.stream.kafka.lookback import records_since


async def read_crossings(settings: Settings, above: float, since: int) -> Crossings:
    """Select by the scores that the workers published, which are those that the shop acted on."""
    crossings, decode = Crossings(above, since), msgspec.json.Decoder(Score).decode
    async for records in records_since(settings, "scores", since - MAX_AHEAD):
        crossings.add(parse_each(decode, [record.value for record in records])[0])
    return crossings


async def read_orders(settings: Settings, since: int) -> Orders:
    # The day before tells whose session a buy was in, where the buy does not.
    return Orders.of(await read_activity(settings, since - LONGEST, wall_clock(), buys_and_links))
