"""Plain Faust: an agent that keeps visits in a RocksDB table, with its changelog."""

import asyncio
import gc

import faust
import uvloop

from benchmarks.peers.job import MARK_KEY, Timeouts, appended, arguments, message

job = arguments()
asyncio.set_event_loop(uvloop.new_event_loop())
app = faust.App(
    job.output,
    broker=f"kafka://{job.brokers}",
    store="rocksdb://",
    key_serializer="raw",
    value_serializer="raw",
    datadir=job.state,
    topic_partitions=job.partitions,
    topic_disable_leader=True,
    web_enabled=False,
    table_standby_replicas=0,
    stream_recovery_delay=0,
    stream_buffer_maxsize=100_000,  # At the default it is often full, and Faust then sleeps.
    broker_max_poll_records=2000,
    producer_linger=0.02,
    producer_max_batch_size=2**18,
)
clicks = app.topic(job.clicks, key_type=bytes, value_type=bytes)
output = app.topic(job.output, key_type=bytes, value_type=bytes)
table = app.Table("open", key_type=bytes, value_type=bytes)
timeouts = Timeouts()


@app.agent(clicks)
async def build_visits(stream: faust.StreamT) -> None:
    async for event in stream.events():
        for session in timeouts.ended_by(event.message.partition, event.key, event.value):
            await output.send(key=session, value=message(session, table.pop(session)))
        if event.key != MARK_KEY:
            table[event.key] = appended(table.get(event.key), event.value)


gc.set_threshold(100_000)
faust.Worker(app, loglevel="WARNING", quiet=True).execute_from_commandline()
