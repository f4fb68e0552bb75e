"""A seeded shop for the fault suite: its producer delays, drops out, misdates and repeats."""

import itertools
import json
import random
import threading
import time
from collections import Counter

import polars as pl

from tests.commands import until
from tests.stream.outcomes import archived_head, assert_equal_to_history, published
from tests.stream.shop import Shop, now
from willbuy.ingest.files.reader import read_log
from willbuy.schemas.events import BUY, CLICK
from willbuy.schemas.times import DAY, HOUR, MINUTE
from willbuy.storage.history import History

TRAFFIC_FAULTS = []


def fault(method):
    def locked(self):
        with self._lock:
            method(self)

    TRAFFIC_FAULTS.append(method.__name__)
    return locked


class BadTraffic:
    """A thread sends the generated shop over and over, some twenty minutes of it each second."""

    flows = True

    def __init__(self, willbuy, trained, seed):
        self.willbuy, self.settings, self.random = willbuy, willbuy.settings, random.Random(seed)
        # Idempotent only so that the check knows how many repeats there are.
        self.shop = Shop(self.settings, self.settings.partitions, **{"enable.idempotence": True})
        self._file_parts = History(self.settings).index.parts
        log = read_log([trained.data], self.settings)
        rows = pl.concat(log.frames())["session", "ts", "item", "kind"].rows()
        self._events = (
            (f"{session}/{lap}", ts // 10 * 10 + lap * 15 * DAY, item, kind)
            for lap in itertools.count(2)
            for session, ts, item, kind in rows
        )
        self.sent, self.bad, self.ignored = Counter(), set(), 0
        self._time, self._held, self._holds = 0, [], []
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._step()
        self._thread = threading.Thread(target=self._flow, daemon=True)
        self._thread.start()

    def keep_flowing(self):
        assert self._thread.is_alive(), "the producer has failed"

    def _flow(self):
        while not self._stopped.wait(0.1):
            with self._lock:
                self._step()

    def _step(self):
        for event in itertools.islice(self._events, 5):
            self._time = event[1]
            self._holds = [hold for hold in self._holds if self._time < hold[0]]
            times = [release(event) for _, release in self._holds]
            self._held.append((max([self._time, *times]), event))
        for release, event in self._held:
            if release <= self._time:
                self._send(event)
        self._held = [each for each in self._held if each[0] > self._time]

    def _send(self, event, **options):
        session, ts, item, kind = event
        self.sent[event] += 1
        self.shop.send("buys" if kind == BUY else "clicks", session, ts, item, **options)

    def _hold(self, hours, release):
        """For so long, send each event only at the event time that `release` gives for it."""
        self._holds.append((self._time + int(hours * HOUR), release))

    def _visit(self, ts):
        """Send a visit of its own, that buys."""
        session = f"extra {self.random.getrandbits(60)}"
        for step, kind in enumerate([CLICK, CLICK, BUY]):
            self._send((session, ts // 10 * 10 + step * MINUTE, "214500001", kind))

    @fault
    def delay_the_feed(self):
        delay = self.random.randrange(5 * HOUR)
        self._hold(3, lambda event: event[1] + delay)

    @fault
    def jumble(self):
        draw = random.Random(self.random.random())
        self._hold(3, lambda event: event[1] + draw.randrange(3 * HOUR) * (draw.random() < 0.3))

    @fault
    def stop_the_click_collector(self):
        back = self._time + 3 * HOUR
        self._hold(3, lambda event: back * (event[3] != BUY))

    @fault
    def export_orders_in_batches(self):
        self._hold(18, lambda event: (event[1] // (6 * HOUR) + 1) * 6 * HOUR * (event[3] == BUY))

    @fault
    def fall_silent(self):
        time.sleep(3)

    @fault
    def skew_clocks(self):
        for ts in (self._time + 10 * MINUTE, self._time - 2 * HOUR, now() + DAY):
            self._visit(ts)

    @fault
    def backfill(self):
        for _ in range(5):
            self._visit(self._time - self.random.randrange(2 * DAY, 9 * DAY))

    @fault
    def repeat(self):
        for event in self.random.choices(list(self.sent), k=20) + list(self.sent)[-20:]:
            self._send(event, key=None)

    @fault
    def send_nonsense(self):
        self.bad.add(value := f"{{{self.random.random()}")
        other = {"session": "s", "ts": self._time, "item": "a", "type": "newsletter_opened"}
        for each in (value, json.dumps(other)):
            self.shop.producer.produce(self.settings.topic("clicks"), each)
        self.ignored += 1

    @fault
    def hold_a_transaction_open(self):
        self.shop.send("clicks", "aborted", self._time, producer=(other := self.shop.transaction()))
        other.flush()
        for _ in range(30):
            self._step()
            time.sleep(0.1)
        other.abort_transaction()

    @fault
    def add_partitions(self):
        name = self.random.choice(["clicks", "buys"])
        self.shop.add_partitions(name, self.shop.partitions(name) + 1)

    @fault
    def create_a_topic_anew(self):
        self._await_reading()
        self.shop.create_anew(self.random.choice(["clicks", "buys"]), self.random.randint(1, 5))

    def _await_reading(self):
        self.shop.flush()
        until(lambda: self.shop.lag() == 0, 180)

    def check(self, cluster):
        self._stopped.set()
        self._thread.join()
        for _, event in self._held:
            self._send(event)
        self.shop.flush()
        self._send(("last", self._time + DAY, "a", CLICK))
        self._await_reading()
        until(lambda: archived_head(self.settings).watermark.time >= self._time + DAY, 180)
        cluster.stop()
        head, messages = archived_head(self.settings), published(self.settings)
        assert_equal_to_history(self.settings, messages)

        totals = head.totals
        print(totals, len(messages), "predictions")
        assert totals.accepted + totals.repeated + totals.backfilled == self.sent.total()
        assert min(totals.repeated, totals.backfilled, totals.corrected, totals.late) > 0
        assert {each["value"] for each in published(self.settings, "rejects")} == self.bad
        assert head.watermark.passed_over == len(self.bad) + self.ignored
        self.willbuy("reset")  # It archives the visits that are still open.
        in_visits, loose = self._stored()
        assert set(in_visits.values()) == {1}, "an event is in two visits"
        assert in_visits.keys() | loose == self.sent.keys()
        assert all(kind == BUY for *_, kind in loose)
        return messages

    def _stored(self):
        """Give the history's events in visits, and its other buys, as they were sent."""
        history, in_visits, loose = History(self.settings), Counter(), set()
        own_time = pl.max_horizontal("ts", "misdated") // 10 * 10
        for part in history.index.parts[len(self._file_parts) :]:
            for file in part.files:
                frame = pl.read_parquet(history.folder / file)
                rows = frame.select("session", own_time, "item", "kind").rows()
                (loose if file == part.loose_buys else in_visits).update(rows)
        return in_visits, loose
