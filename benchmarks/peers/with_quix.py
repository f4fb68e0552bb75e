"""Quix Streams: visits in its RocksDB state, with its changelog and checkpoints.

Its own `session_window` is far slower on so many keys, so this keeps the windows by hand.
"""

import gc

from quixstreams import Application, message_context
from quixstreams.models import Serializer

from benchmarks.peers.job import MARK_KEY, Timeouts, appended, arguments, message

job = arguments()
app = Application(
    job.brokers,
    consumer_group=job.output,
    auto_offset_reset="earliest",
    state_dir=job.state,
    # A visit that begins and ends between two checkpoints is never written out.
    commit_interval=5,
    consumer_poll_timeout=0.05,
    broker_availability_timeout=0,  # Two checks fewer for each record.
    consumer_extra_config={"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 50},
    producer_extra_config={"linger.ms": 20},
    loglevel="WARNING",
)
frame = app.dataframe(app.topic(job.clicks, key_deserializer="bytes", value_deserializer="bytes"))
frame.register_store()
timeouts = Timeouts()


def ended_visits(value: bytes, key: bytes, *_: object) -> list[tuple[bytes, bytes]]:
    # The `State` of a stateful function sees one key; a timeout must reach the others.
    partition = message_context().partition
    store = frame.processing_context.checkpoint.get_store_transaction(frame.stream_id, partition)
    visits = []
    for session in timeouts.ended_by(partition, key, value):
        visits.append((session, store.get_bytes(session, b"open")))
        store.delete(session, b"open")
    if key != MARK_KEY:
        store.set_bytes(key, appended(store.get_bytes(key, b"open"), value), b"open")
    return visits


class VisitSerializer(Serializer):
    def __call__(self, value: tuple[bytes, bytes], ctx: object) -> bytes:
        return message(*value)


output = app.topic(job.output, key_serializer="bytes", value_serializer=VisitSerializer())
frame.apply(ended_visits, metadata=True, expand=True).to_topic(output, key=lambda visit: visit[0])
gc.set_threshold(100_000)
app.run()
