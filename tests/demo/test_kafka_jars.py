"""A folder served on loopback stands in for Maven Central, with a Kafka of one small jar."""

import functools
import hashlib
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from jgo.maven import _core as maven

from willbuy.demo import kafka_jars as jars
from willbuy.schemas.errors import WillbuyError

SOUND = b"the whole jar"
PATH = "org/shop/kafka/1.0/kafka-1.0.jar"


def put(repository, data):
    (repository / PATH).parent.mkdir(parents=True, exist_ok=True)
    (repository / PATH).write_bytes(data)


def fetched():
    [path] = jars.kafka_jars()
    return path.read_bytes()


@pytest.fixture(autouse=True)
def _scratch_repositories(tmp_path, monkeypatch):
    jar = jars.Jar("org.shop", "kafka", "1.0", hashlib.sha256(SOUND).hexdigest())
    monkeypatch.setattr(jars, "JARS", [jar])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("M2_REPO", str(tmp_path / "m2"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "central")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(maven, "DEFAULT_REMOTE_REPOS", {"central": address})
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield
        server.shutdown()


def test_a_cut_jar_in_mavens_repository_is_passed_over_and_left_alone(tmp_path):
    put(tmp_path / "central", SOUND)
    put(tmp_path / "m2", SOUND[:5])
    assert fetched() == SOUND and (tmp_path / "m2" / PATH).read_bytes() == SOUND[:5]


def test_a_damaged_jar_in_our_cache_is_replaced_also_with_no_download(tmp_path):
    put(tmp_path / "m2", SOUND)
    jars.kafka_jars()[0].write_bytes(SOUND.upper())
    assert fetched() == SOUND


def test_a_corrupt_download_is_refused_and_the_next_try_starts_afresh(tmp_path):
    put(tmp_path / "central", SOUND[:5])
    with pytest.raises(WillbuyError, match="does not match its checksum"):
        fetched()
    put(tmp_path / "central", SOUND)
    assert fetched() == SOUND
