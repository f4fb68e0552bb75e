"""A shop's own producer and administrator, through a client that shares nothing with willbuy's."""

import json
import time
import uuid

import confluent_kafka as rdkafka
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from tests.commands import until
from willbuy.schemas.times import HOUR


def now():
    return int(time.time() * 1000)


def done(futures):
    return [future.result() for future in futures.values()]


class Shop:
    """It creates the input topics, unless their number of partitions is 0."""

    def __init__(self, settings, clicks=3, buys=2, **producer_config):
        self.settings = settings
        self.config = {"bootstrap.servers": settings.brokers, "log_level": 0}
        self._producer_config = self.config | producer_config
        self.admin = AdminClient(self.config)
        for name, count in {"clicks": clicks, "buys": buys}.items():
            if count:
                self.create(name, count)
        self.producer = rdkafka.Producer(self._producer_config)

    def send(self, topic, session, ts, item="a", producer=None, **options):
        value = json.dumps({"session": session, "ts": ts, "item": item})
        producer = self.producer if producer is None else producer
        producer.produce(self.settings.topic(topic), value, **{"key": session} | options)

    def flush(self):
        assert self.producer.flush(120) == 0

    def end_visits(self, last):
        """End the visits up to `last` with a much later click, whose own visit stays open."""
        self.flush()
        self.send("clicks", f"after {last}", last + 2 * HOUR)
        self.flush()

    def transaction(self):
        """Give another producer, inside a transaction."""
        producer = rdkafka.Producer(
            self.config | {"transactional.id": uuid.uuid4().hex, "transaction.timeout.ms": 600_000}
        )
        producer.init_transactions()
        producer.begin_transaction()
        return producer

    def partitions(self, name):
        topic = self.admin.list_topics(timeout=60).topics.get(self.settings.topic(name))
        return len(topic.partitions) if topic else 0

    def create(self, name, partitions, config=None):
        topic = NewTopic(self.settings.topic(name), partitions, config=config or {})
        done(self.admin.create_topics([topic]))
        until(lambda: self.partitions(name) == partitions)

    def create_anew(self, name, partitions):
        done(self.admin.delete_topics([self.settings.topic(name)]))
        until(lambda: not self.partitions(name))
        self.create(name, partitions)
        self.producer = rdkafka.Producer(self._producer_config)

    def add_partitions(self, name, total):
        self.flush()
        done(self.admin.create_partitions([NewPartitions(self.settings.topic(name), total)]))
        until(lambda: self.partitions(name) == total)
        self.producer = rdkafka.Producer(self._producer_config)

    def expire(self, name, partition, offset=rdkafka.OFFSET_END):
        """Delete a partition's records before an offset, as its retention would."""
        first = rdkafka.TopicPartition(self.settings.topic(name), partition, offset)
        return done(self.admin.delete_records([first]))[0].low_watermark

    def expire_group(self):
        """Delete the workers' offsets, as Kafka does a week after the last of them has left."""
        done(self.admin.delete_consumer_groups([self.settings.topic("willbuy")]))

    def lag(self):
        """Count the records that the workers' group has not committed, as Kafka's tools do."""
        group = rdkafka.Consumer(self.config | {"group.id": self.settings.topic("willbuy")})
        partitions = [
            rdkafka.TopicPartition(self.settings.topic(name), number)
            for name in ("clicks", "buys")
            for number in range(self.partitions(name))
        ]
        commits = group.committed(partitions, 60)
        lag = sum(group.get_watermark_offsets(each)[1] - max(each.offset, 0) for each in commits)
        group.close()
        return lag
