import asyncio
import re
import socket

import psutil
import pytest

from tests.commands import until
from tests.stream.topics import read, send
from willbuy.demo.broker import LocalBroker
from willbuy.schemas.settings import Settings
from willbuy.stream.kafka.clients import producer
from willbuy.stream.kafka.topics import Topic, ensure_topics


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.soak
def test_the_command_listens_on_loopback_alone_and_kafka_never_outlives_it(willbuy):
    killed = willbuy.start("broker", "--port", 0)
    killed.wait_for("Kafka is ready")
    port = int(re.search(r"127.0.0.1:(\d+)", killed.output)[1])
    family = psutil.Process(killed.pid).children(recursive=True)
    listening = [c.laddr for p in family for c in p.net_connections() if c.status == "LISTEN"]
    assert ("127.0.0.1", port) in listening
    assert {host for host, _ in listening} == {"127.0.0.1"}
    assert "Another broker is using" in willbuy("broker", "--port", 0, code=1).stderr

    killed.kill()
    until(lambda: all(map(is_gone, family)))

    again = willbuy.start("broker", "--port", port)
    again.wait_for(f"Kafka is ready at 127.0.0.1:{port}")
    family = psutil.Process(again.pid).children(recursive=True)
    assert again.stop() == 0
    until(lambda: all(map(is_gone, family)), 5)


@pytest.mark.soak
def test_a_send_outlasts_a_restart_and_the_data_is_kept(tmp_path):
    async def run(broker, settings):
        await ensure_topics(settings, {"clicks": Topic(1)})
        async with producer(settings) as client:
            await send(client, "clicks", [b"k"], [b"before"], 0)
            await asyncio.to_thread(broker.stop)
            during = send(client, "clicks", [b"k"], [b"during"], 0)
            await asyncio.gather(during, asyncio.to_thread(broker.start))

    with LocalBroker(tmp_path / "a folder, with $igns") as broker:
        settings = Settings(brokers=broker.address)
        asyncio.run(run(broker, settings))
        assert [each.value for each in read(settings, "clicks")[0]] == [b"before", b"during"]


def test_a_taken_port_is_named_with_the_remedy(willbuy):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        message = willbuy("broker", "--port", port, code=1).stderr
    assert f"port {port}" in message and "--port" in message


def test_without_java_it_says_what_to_install(willbuy, tmp_path):
    done = willbuy("broker", "--port", 0, code=1, env={"PATH": str(tmp_path), "JAVA_HOME": ""})
    assert "needs Java 17" in done.stderr


def test_a_failed_download_says_what_to_do_and_leaves_no_half_cache(willbuy, tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        offline = {"https_proxy": f"http://127.0.0.1:{unheard.getsockname()[1]}", "no_proxy": ""}
        empty = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
        done = willbuy("broker", "--port", 0, code=1, env=offline | empty)
    assert "could not be fetched" in done.stderr and "Check the network" in done.stderr
    assert not list(tmp_path.glob("willbuy/kafka-*"))
