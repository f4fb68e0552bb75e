import random

import msgspec
import pytest

from tests.commands import Willbuy
from tests.stream.bad_traffic import TRAFFIC_FAULTS, BadTraffic
from tests.stream.faults import FAULTS, Cluster, Replay, sabotage
from willbuy.demo.broker import LocalBroker


@pytest.fixture(scope="module")
def own_broker(tmp_path_factory):
    with LocalBroker(tmp_path_factory.mktemp("faulty-kafka")) as broker:
        yield broker


@pytest.fixture
def survive(own_broker, settings, trained, tmp_path):
    def run(names, partitions=4, seed=0, env=None, bad_traffic=False):
        changes = {"brokers": own_broker.address, "partitions": partitions, "keep_versions": 999}
        with Willbuy(msgspec.structs.replace(settings, **changes), tmp_path) as willbuy:
            if bad_traffic:
                feed = BadTraffic(willbuy, trained, seed)
            else:
                feed = Replay(willbuy, trained, 40 * len(names) + 15)
            cluster = Cluster(willbuy, own_broker, feed, seed, env)
            cluster.suffer(names)
            return feed.check(cluster)

    return run


def test_predictions_and_counts_stay_exact_through_faults(survive):
    faults = ["kill_after_a_checkpoint", "swap", "freeze", "restart_broker", "damage_state"]
    assert {each["model"] for each in survive(faults, partitions=12)} == {"v1", "v2"}


@pytest.mark.soak
def test_workers_that_stop_join_and_leave_cleanly_repeat_nothing(survive):
    messages = survive(["restart", "join", "join", "leave", "leave"])
    assert len(messages) == len({each["id"] for each in messages})


@pytest.mark.soak
def test_the_suite_goes_red_when_checkpoints_lack_their_offsets(survive):
    with pytest.raises(AssertionError, match="differ from predict's"):
        survive(["kill_after_a_checkpoint"], env=sabotage("no-offsets"))


@pytest.mark.soak
@pytest.mark.parametrize(("seed", "partitions"), list(enumerate([4, 1, 12])))
def test_a_replay_stays_exact_through_every_fault(survive, seed, partitions):
    assert survive(random.Random(seed).sample(list(FAULTS), len(FAULTS)), partitions, seed)


@pytest.mark.soak
@pytest.mark.parametrize(("seed", "partitions"), list(enumerate([4, 1, 12] * 2)))
def test_bad_traffic_is_all_accounted_for_through_fifty_faults(survive, seed, partitions):
    draw, names = random.Random(seed), [*FAULTS, *TRAFFIC_FAULTS]
    names += draw.choices(TRAFFIC_FAULTS, k=50 - len(names))
    assert survive(draw.sample(names, 50), partitions, seed, bad_traffic=True)
