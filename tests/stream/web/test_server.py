import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from tests.commands import until
from tests.stream.outcomes import published
from tests.stream.topics import write
from tests.stream.web.shop import Site, clicks, send
from willbuy.stream.web.visitors import MAX_SCORED

CLICK = {"item": "1"}


def score_of(stream, session, count):
    found = (each for each in published(stream, "scores") if each["session"] == session)
    return next((each for each in found if each["clicks"] == count), None)


@pytest.mark.parametrize("session", ["007", "a/b c?d#e%20", "é\n<b>"])
def test_a_session_s_score_is_the_same_on_the_topic_asked_for_and_posted(shared, site, session):
    send(shared.settings, "clicks", events := clicks(session))
    on_topic = until(lambda: score_of(shared.settings, session, 3))
    asked = site.get(f"/sessions/{quote(session, safe='')}")
    assert asked == site.ask("/score", {"clicks": events[::-1]})[1]
    assert len(asked.pop("reasons")) == 3 and asked == on_topic


def test_posted_clicks_need_no_session_or_times_and_are_not_stored(site):
    status, score = site.ask("/score", {"clicks": [CLICK, CLICK, {"item": 2, "type": "cart"}]})
    assert (status, score["clicks"], score["carted"]) == (200, 3, ["2"])
    assert site.ask(f"/sessions/{score['session']}")[0] == 404


def test_posted_clicks_may_use_a_shop_s_names_and_only_the_last_visit_counts(site):
    days = ["2024-01-01T10:00:00Z", "2024-01-02T10:00:00Z", "2024-01-02T11:01:00+01:00"]
    events = [{"session_id": "s", "timestamp": day, "product_id": "1"} for day in days]
    score = site.ask("/score", {"clicks": events})[1]
    assert (score["session"], score["clicks"], score["ts"]) == ("s", 2, "2024-01-02T10:01:00.000Z")


REFUSED = {
    "unknown session": ("/sessions/nobody", None, 404, "not_open"),
    "long id": ("/sessions/" + "x" * 513, None, 400, "512 bytes"),
    "NUL": ("/sessions/a%00", None, 400, "NUL"),
    "bad period": ("/audience?since=lately", None, 400, "a duration like 24h"),
    "long page": ("/audience?limit=1001", None, 400, "limit"),
    "no number": ("/audience?min_probability=nan", None, 400, "min_probability"),
    "unknown parameter": ("/audience?tpo=3", None, 400, "tpo"),
    "unknown path": ("/nothing", None, 404, "openapi.json"),
    "wrong method": ("/score", None, 405, "method_not_allowed"),
    "broken JSON": ("/score", b'{"clicks":[', 400, "truncated"),
    "not UTF-8": ("/score", b'{"clicks":[{"item":"\xff"}]}', 422, "clicks[0]"),
    "deep": ("/score", b'{"clicks":[{"a":' + b"[" * 100_000, 400, "recursion"),
    "no array": ("/score", {}, 400, "clicks"),
    "no clicks": ("/score", {"clicks": []}, 400, "length >= 1"),
    "many clicks": ("/score", {"clicks": [CLICK] * 1001}, 400, "length <= 1000"),
    "large": ("/score", b" " * 300_000, 413, "262,144 bytes"),
    "no item": ("/score", {"clicks": [CLICK, {}]}, 422, "clicks[1]: The item is missing"),
    "bad time": ("/score", {"clicks": [CLICK | {"ts": "noon"}]}, 422, "'noon' is not a date"),
    "some times": ("/score", {"clicks": [CLICK | {"ts": 1_700_000_000}, CLICK]}, 422, "clicks[1]"),
    "two sessions": ("/score", {"clicks": clicks("a") + clicks("b")}, 422, "one session"),
    "only a buy": ("/score", {"clicks": [CLICK | {"type": "buy"}]}, 422, "no_clicks"),
}


@pytest.mark.parametrize(("path", "body", "status", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_bad_request_is_refused_with_its_cause(site, path, body, status, cause):
    given_status, problem = site.ask(path, body)
    assert given_status == status and cause in f"{problem['error']} {problem['detail']}"


def test_a_compressed_body_is_refused(site):
    assert site.ask("/score", b"\x1f\x8b", **{"Content-Encoding": "gzip"})[0] == 415


VALUES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just([{}])
NAMES = st.sampled_from(["session", "ts", "item", "items", "type", "user", "labelled", "category"])


@settings(max_examples=60)
@given(st.lists(st.dictionaries(NAMES, VALUES, max_size=3).map(CLICK.__or__), max_size=3))
def test_any_clicks_get_a_score_or_a_refusal(site, events):
    status, answer = site.ask("/score", {"clicks": events})
    assert 0 <= answer["probability"] <= 1 if status == 200 else status in (400, 422)


def test_only_loopback_names_are_answered_without_a_token(site):
    hosts = ["localhost:1", "[::1]:1", "127.0.0.1", "shop.example", "127.0.0.1.shop.example"]
    assert [site.ask("/overview", Host=host)[0] for host in hosts] == [200, 200, 200, 403, 403]


def test_the_stream_goes_on_while_callers_queue_and_one_dawdles(shared, site):
    body, scored = {"clicks": [{"item": n} for n in range(200)]}, []

    def post(_):
        statuses = {site.ask("/score", body)[0]}
        while not scored:
            statuses.add(site.ask("/score", body)[0])
        return statuses

    with socket.create_connection(("127.0.0.1", site.port)) as slow, ThreadPoolExecutor(20) as pool:
        slow.sendall(b"POST /score HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
        posts = pool.map(post, range(20))
        try:
            send(shared.settings, "clicks", clicks("patient"))
            until(lambda: score_of(shared.settings, "patient", 3))
            assert site.get("/healthz") and site.get("/readyz")
        finally:
            scored.append(True)
        assert set.union(*posts) == {200}
        assert slow.recv(12) == b"HTTP/1.1 408"


def test_idle_connections_make_room_for_a_probe(site):
    with ExitStack() as stack:
        address = "127.0.0.1", site.port
        idle = [stack.enter_context(socket.create_connection(address, 30)) for _ in range(600)]
        assert site.get("/healthz")
        assert idle[0].recv(1) == b"", "the oldest is closed"


def test_metrics_tell_of_events_rejects_time_and_the_model(shared, site):
    def samples():
        families = text_string_to_metric_families(site.get("/metrics"))
        found = (sample for family in families for sample in family.samples)
        return {(each.name, *each.labels.values()): each.value for each in found}

    before = samples()["willbuy_events_total",]
    write(shared.settings, "clicks", [b"{", b'{"type":"search"}'])
    send(shared.settings, "clicks", events := clicks("measured"))
    send(shared.settings, "buys", events[-1:])
    until(lambda: samples()["willbuy_events_total",] == before + 4)
    until(lambda: ("willbuy_event_time_delay_seconds",) in samples())
    found = samples()
    assert found["willbuy_rejects_total", "json"] == found["willbuy_ignored_total",] == 1
    assert found["willbuy_last_buy_timestamp_seconds",] == events[-1]["ts"] / 1000
    assert found["willbuy_model_info", "v1"] == found["willbuy_ready",] == 1
    assert found["willbuy_latency_seconds_count",] and found["willbuy_model_age_seconds",] > 0
    assert sum(name == "willbuy_lag_records" for name, *_ in found) == 8


def test_the_description_holds_every_schema_that_it_names_and_fits_the_answers(site):
    description = site.get("/openapi.json")
    schemas, text = description["components"]["schemas"], json.dumps(description)
    assert all(part.partition('"')[0] in schemas for part in text.split("/schemas/")[1:])
    fields = site.ask("/score", {"clicks": [CLICK]})[1].keys()
    assert {*schemas["Explained"]["required"]} <= fields <= {*schemas["Explained"]["properties"]}
    assert all(
        site.get(path) for path in description["paths"].keys() - {"/score", "/sessions/{id}"}
    )
    assert "Traceback" not in site.worker.output


def test_a_sample_stands_for_a_crowd(shared, site):
    def visitors():
        return site.get("/dashboard/visitors")

    before, crowd = visitors(), 2 * MAX_SCORED
    send(shared.settings, "clicks", [clicks(f"crowd-{n}", 1)[0] for n in range(crowd)])
    until(lambda: site.get("/overview")["open_sessions"] >= crowd)
    after = until(lambda: (seen := visitors())["open_visits"] >= crowd and seen)
    each = site.get("/sessions/crowd-0")["probability"]
    assert after["is_sample"] and not before["is_sample"]
    assert after["active"] - before["active"] == pytest.approx(crowd, rel=0.01)
    assert after["expected_orders"] == pytest.approx(crowd * each, rel=0.05)


def test_a_taken_port_or_an_open_address_without_a_token_stops_before_kafka(willbuy):
    assert "WILLBUY_TOKEN" in willbuy("worker", "--host", "0.0.0.0", code=1).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Cannot listen on port {port}" in willbuy("worker", "--port", port, code=1).stderr


def test_a_token_guards_all_that_tells_of_the_shop(willbuy, settings, page):
    site = Site(willbuy, token="sésame").ready()
    right = f"Bearer {'sésame'.encode().decode('latin-1')}"
    guarded = {"/overview": 200, "/metrics": 200, "/sessions/1": 503, "/audience?top=0": 400}
    for path, status in (guarded | {"/dashboard/visitors": 200}).items():
        assert site.ask(path)[0] == site.ask(path, Authorization="Bearer s")[0] == 401
        assert site.ask(path, Authorization=right, Host="shop.example")[0] == status
    assert site.ask("/score", {"clicks": [CLICK]})[0] == 401
    assert site.ask("/score", {"clicks": [CLICK]}, Authorization=right)[1]["error"] == "no_model"
    assert site.get("/healthz") and site.get("/readyz")

    page.goto(site.url)
    for token, shown in (("wrong", "That is not the token"), ("sésame", "There is no model yet")):
        page.fill("#token", token)
        page.press("#token", "Enter")
        page.get_by_text(shown).first.wait_for()
    assert site.worker.stop() == 0 and "sésame" not in site.worker.output
    page.locator("#problems").get_by_text("The worker does not answer").wait_for()
