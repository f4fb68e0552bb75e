import asyncio

import pytest
import trustme
import uvloop
from aiokafka import TopicPartition
from cryptography.hazmat.primitives import serialization as pem
from msgspec.structs import replace

from tests.commands import until
from tests.stream.topics import cluster_id, write
from willbuy.demo.broker import LocalBroker
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.settings import Settings
from willbuy.stream.kafka.clients import consumer, reach

SECRET = "open-sesame-4711"


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    client = authority.issue_cert("shop")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    client.cert_chain_pems[0].write_to_path(folder / "client.pem")
    client.private_key_pem.write_to_path(folder / "client.key")
    (folder / "server.pem").write_bytes(as_pkcs8(authority.issue_cert("127.0.0.1")))
    return folder


def as_pkcs8(certificate):
    """Kafka reads no other form of key."""
    key = pem.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    encoded = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    return encoded + certificate.cert_chain_pems[0].bytes()


@pytest.fixture(scope="module")
def broker(tmp_path_factory, certificates):
    """In place of the shared broker: the user shop may do anything, and guest nothing."""
    modules = "org.apache.kafka.common.security"
    plain = f'{modules}.plain.PlainLoginModule required user_shop="{SECRET}" user_guest="{SECRET}";'
    scram = f"{modules}.scram.ScramLoginModule required;"
    logins = {"plain": plain, "scram-sha-256": scram, "scram-sha-512": scram}
    config = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": certificates / "server.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": certificates / "ca.pem",
        "listener.name.ssl.ssl.client.auth": "required",
        "ssl.principal.mapping.rules": "RULE:^.*$/shop/",
        "sasl.enabled.mechanisms": ",".join(logins).upper(),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:shop",
    } | {
        f"listener.name.{listener}.{mechanism}.sasl.jaas.config": login
        for listener in ("sasl_plaintext", "sasl_ssl")
        for mechanism, login in logins.items()
    }
    with LocalBroker(
        tmp_path_factory.mktemp("kafka"),
        protocols=["SSL", "SASL_PLAINTEXT", "SASL_SSL"],
        scram_users={"shop": SECRET},
        config=config,
    ) as running:
        yield running


@pytest.fixture
def way_in(broker, certificates):
    def changes(protocol, mechanism="PLAIN", **others):
        chosen = {
            "brokers": broker.addresses[protocol],
            "security_protocol": protocol,
            "ssl_cafile": str(certificates / "ca.pem"),
        }
        if protocol == "SSL":
            chosen["ssl_certfile"] = str(certificates / "client.pem")
            chosen["ssl_keyfile"] = str(certificates / "client.key")
        else:
            chosen |= {
                "sasl_mechanism": mechanism,
                "sasl_username": "shop",
                "sasl_password": SECRET,
            }
        return chosen | others

    return changes


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
@pytest.mark.parametrize("protocol", ["SASL_PLAINTEXT", "SASL_SSL"])
def test_every_kind_of_login_reaches_the_cluster(settings, way_in, protocol, mechanism):
    secure = replace(settings, **way_in(protocol, mechanism))
    assert asyncio.run(cluster_id(secure)) == asyncio.run(cluster_id(settings))


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_client_closes_though_the_broker_does_not_answer_the_goodbye(settings, way_in, run):
    async def leave_during_a_fetch():
        secure = replace(settings, **way_in("SSL"))
        # The broker reads nothing more from a connection whose fetch is waiting.
        async with consumer(secure, fetch_max_wait_ms=30_000) as reader:
            reader.assign([TopicPartition(settings.topic("clicks"), 0)])
            await reader.getone()
            await reader.getmany(timeout_ms=300)
            return [
                link._writer.get_extra_info("socket") for link in reader._client._conns.values()
            ]

    write(settings, "clicks", [b"one"])
    assert {each.fileno() for each in run(leave_during_a_fetch())} == {-1}


@pytest.mark.parametrize(
    "way",
    [pytest.param(("SSL",), marks=pytest.mark.soak), ("SASL_SSL", "SCRAM-SHA-512")],
    ids="-".join,
)
def test_every_command_gets_in_and_shows_no_secret(settings, willbuy, way_in, tmp_path, way):
    secure = way_in(*way)
    (tmp_path / "clicks.dat").write_text("7,2014-04-07T10:51:09.277Z,42,0\n")
    (tmp_path / "buys.dat").write_text("7,2014-04-07T10:58:00.000Z,42,250,1\n")
    worker = willbuy.start("worker", "--port", 0, **secure)
    tail = willbuy.start("tail", "rejects", **secure)
    replayed = willbuy("replay", "clicks.dat", "buys.dat", **secure)
    write(settings, "clicks", [b"not JSON"])
    tail.wait_for("not JSON")
    until(lambda: willbuy.start("status", **secure).wait() == 0)
    status = willbuy("status", **secure)
    audience = willbuy("audience", "--out", "audience.csv", **secure)
    worker.stop()
    tail.stop()
    retrained = willbuy("retrain", code=1, **secure)
    assert "buyer" in retrained.stderr  # It has read the stream, and found too few.

    ended = replayed, status, audience, retrained
    shown = [worker.output, tail.output, *(each.stdout + each.stderr for each in ended)]
    stored = [path.read_bytes() for path in settings.home_path.rglob("*") if path.is_file()]
    assert SECRET not in "".join(shown) and SECRET.encode() not in b"".join(stored)


@pytest.mark.parametrize(
    "command", ["replay clicks.dat", "tail scores", "worker --port 0", "retrain", "reset"]
)
def test_a_wrong_password_gives_one_line_without_it(settings, willbuy, way_in, command):
    done = willbuy(*command.split(), code=1, **way_in("SASL_SSL", sasl_password=f"{SECRET}-old"))
    [line] = (done.stdout + done.stderr).splitlines()
    assert "refused the PLAIN login" in line and SECRET not in line


@pytest.mark.parametrize(
    ("protocol", "mistake", "remedy"),
    [
        ("SASL_SSL", {"sasl_mechanism": "SCRAM-SHA-512", "sasl_password": "old"}, "refused the"),
        ("SASL_SSL", {"sasl_password": ""}, "needs a login"),
        ("SASL_SSL", {"ssl_cafile": ""}, "not trusted.*WILLBUY_SSL_CAFILE"),
        ("SASL_SSL", {"ssl_cafile": "missing.pem"}, "Cannot load missing.pem"),
        ("SASL_SSL", {"security_protocol": "PLAINTEXT"}, "WILLBUY_SECURITY_PROTOCOL"),
        ("SASL_PLAINTEXT", {"security_protocol": "PLAINTEXT"}, "hung up"),
        ("SASL_PLAINTEXT", {"security_protocol": "SASL_SSL"}, "hung up"),
        ("PLAINTEXT", {"security_protocol": "SASL_PLAINTEXT"}, "WILLBUY_SECURITY_PROTOCOL"),
        ("SSL", {"ssl_certfile": ""}, "WILLBUY_SSL_CERTFILE"),
    ],
)
def test_each_mistake_is_told_with_its_remedy(way_in, protocol, mistake, remedy):
    with pytest.raises(WillbuyError, match=remedy) as raised:
        asyncio.run(reach(Settings(**way_in(protocol, **mistake))))
    assert SECRET not in str(raised.value)


def test_a_worker_that_may_not_create_topics_prints_those_it_needs(settings, willbuy, way_in):
    guest = way_in("SASL_SSL", sasl_username="guest")
    message = willbuy("worker", "--port", 0, code=1, **guest).stderr
    assert "kafka-topics.sh --create" in message
    assert f"  --topic {settings.topic('clicks')} --partitions 4\n" in message
    [log] = [line for line in message.splitlines() if settings.topic("willbuy-log") in line]
    assert "--partitions 1 " in log and "--config retention.ms=-1" in log
