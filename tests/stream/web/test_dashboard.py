"""Two workers, seen through a browser and through `willbuy status`."""

import csv
import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import msgspec
import pytest

from tests.commands import until
from tests.stream.outcomes import published
from tests.stream.topics import write
from tests.stream.web.shop import Site, clicks, now, send
from willbuy.actions.lift import Comparison, Group, Lift, record_lift
from willbuy.demo.broker import LocalBroker
from willbuy.schemas.times import DAY, format_instant
from willbuy.storage.registry import Registry
from willbuy.storage.rounds import Result, record_round

MARKUP = '<img src=x onerror="document.title=1">'
FORMULA = "=1+1 and an id that is far too long to fit on one line of a phone" + "!" * 40


def aside(work, *arguments):
    """Playwright's event loop holds this thread, and the Kafka clients want their own."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work, *arguments).result()


def shows(page, where, text):
    page.locator(where).get_by_text(text).first.wait_for()


def fits(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    until(lambda: page.evaluate("document.documentElement.scrollWidth") <= width, 10)


def test_one_page_and_one_command_cover_both_workers(willbuy, settings, trained, page):
    willbuy.settings = msgspec.structs.replace(settings, holdout="10%")
    one, two = Site(willbuy), Site(willbuy)
    one.ready(), two.ready()
    until(lambda: [each["partitions"] for each in one.get("/overview")["workers"]] == [4, 4])
    page.goto(one.url)
    shows(page, "#likeliest", "No visit is open")
    shows(page, "#rates-note", "No visit has ended yet")

    def replay(*period):
        events = int(willbuy("replay", trained.data, *period).stdout.split()[1].replace(",", ""))
        totals.append(totals[-1] + events)
        until(
            lambda: (it := two.get("/overview"))["events"] + it["totals"]["repeated"] == totals[-1]
        )
        until(lambda: not two.get("/overview")["open_sessions"])

    # The first day is in sample for v1, and v2 has seen nothing of the second replay.
    totals, days = [0], [format_instant(trained.split + n * DAY) for n in (-1, 2, 4)]
    replay("--from", days[0], "--until", days[1])
    Registry(settings).promote("v2")
    for site in (one, two):
        site.worker.wait_for("Serving model v2")
    replay("--from", days[2], "--until", format_instant(trained.split + 6 * DAY))
    until(lambda: two.get("/overview")["predictions"] == len(aside(published, settings)))

    seen, messages = json.loads(willbuy("status", "--json").stdout), aside(published, settings)
    fair = [each for each in messages if not each["in_sample"]]
    rate = sum(bool(each["bought"]) for each in fair) / len(fair)
    score = sum(_gain(each, rate) for each in fair if each["will_buy"])
    assert seen["visits"] == len(fair) < len(messages) and seen["actual"] == rate
    assert seen["predicted"] == pytest.approx(sum(e["probability"] for e in fair) / len(fair))
    assert seen["periods"][-1]["score"] == pytest.approx(score)
    shows(page, "#actual", f"{rate:.2%}")
    assert ["v2"] in [each["swaps"] for each in seen["periods"]]
    shows(page, "#rates-note", f"{len(messages) - len(fair):,} visits that the model was trained")
    shows(page, "#notes", "The replay has finished")
    shows(page, "#mix", "click")
    shows(page, "#state", "All is well")
    page.locator("#rates .u-over").hover(position={"x": 1, "y": 50})
    shows(page, "#rates .u-legend", format_instant(seen["periods"][0]["start"])[11:16])
    shows(page, "#rates .u-legend", f"{seen['periods'][0]['predicted']:.2%}")

    check_the_audience(willbuy, one, page)
    check_the_lift(settings, page)
    check_the_visitors(settings, one, page)

    # Selected text stands still, and says so. The verdict does not.
    page.locator("#records").select_text()
    shows(page, "#state", "All is well")
    aside(write, settings, "clicks", [b"{"] * 35_000)
    aside(send, settings, "clicks", [each for n in range(2000) for each in clicks(f"mute-{n}")])
    for _ in range(2):
        record_round(settings, Result("failed", "The disk is full."), DAY)
    problems = ["records are rejected", "Buys have stopped", "The disk is full"]
    for problem in problems:
        shows(page, "#problems", problem)
    assert "paused" in page.locator("#records").get_attribute("class")
    assert "35,000" not in page.locator("#records").inner_text()
    page.evaluate("getSelection().removeAllRanges()")
    shows(page, "#records", "35,000")
    output = willbuy("status", code=1).stdout
    assert all(problem in output for problem in problems)

    assert one.worker.stop() == two.worker.stop() == 0
    assert "No worker is running" in willbuy("status", code=1).stdout
    shows(page, "#notes", "Not live: the figures are those of")
    assert page.locator("main.stale").count() == 1


def check_the_audience(willbuy, site, page):
    willbuy("audience", "--out", "listed.csv")
    listed = (willbuy.folder / "listed.csv").read_bytes()
    sessions = [row["session"] for row in csv.DictReader(listed.decode().splitlines())]
    assert len(sessions) > 10

    def names():
        return page.locator("#audience button").all_inner_texts()

    until(lambda: site.get("/audience")["total"] == len(sessions))  # An older list is kept a while.
    page.click("#reload")
    until(lambda: names() == sessions[:10])
    page.click("#next")
    until(lambda: names() == sessions[10:20])
    with page.expect_download() as download:
        page.click("#download")
    assert download.value.path().read_bytes() == listed

    [row] = site.get("/audience?offset=10&limit=1")["rows"]
    page.locator("#audience td").nth(2).click()
    shows(page, "#visitor-facts", row["session"])
    shows(page, "#visitor-events", row["items"][0])
    page.keyboard.press("Escape")


def check_the_lift(settings, page):
    groups, rates = (
        (Group(900, 90, 95), Group(100, 5, 5)),
        Comparison(0.1, 0.05, 0.05, (0.01, 0.09)),
    )
    found = Lift(now(), MARKUP, (0, 1), *groups, 0, rates, None, 0, 0, "There is a gain.")
    shows(page, "#lift", "Run `willbuy lift`")
    record_lift(settings, found)
    shows(page, "#lift", "5.00% (1.00% to 9.00%)")


def check_the_visitors(settings, site, page):
    sessions = [MARKUP, FORMULA, "..", "buyer", *map(str, range(3))]
    events = [each | {"price": 20} for s in sessions for each in clicks(s, item=MARKUP)]
    events.append({"session": MARKUP, "ts": now(), "item": FORMULA, "type": "cart", "price": 5})
    events.append({"session": MARKUP, "ts": now() + 1, "type": "checkout", "page": "/pay"})
    aside(send, settings, "clicks", events)
    aside(send, settings, "buys", [{"session": "buyer", "ts": now(), "item": "1"}])
    listed = page.locator("#likeliest button")
    until(lambda: sorted(listed.all_inner_texts()) == sorted({*sessions} - {"buyer"}))

    visits = [site.get(f"/dashboard/visit?{urlencode({'session': each})}") for each in sessions]
    scores = [each["score"] for each in visits]
    shows(page, "#active b", str(len(sessions)))
    shows(page, "#orders b", f"{sum(each['probability'] for each in scores):.1f}")
    revenue = sum(each["probability"] * each["value"] for each in scores)
    assert site.get("/dashboard/visitors")["expected_revenue"] == pytest.approx(revenue)
    shows(page, "#revenue b", f"{revenue:,.0f}")
    fits(page, 1024)
    fits(page, 360)

    listed.get_by_text(MARKUP).click()
    kinds = page.locator("#visitor-events td:nth-child(2)")
    until(lambda: kinds.all_inner_texts() == ["click"] * 3 + ["cart", "checkout"])
    for text in (FORMULA, scores[0]["items"][0]["item"], *scores[0]["reasons"]):
        shows(page, "#visitor-facts", text)
    assert page.evaluate("visitor.scrollWidth <= visitor.clientWidth")
    page.keyboard.press("Escape")
    assert page.locator("img").count() == 0 and page.title() == "willbuy"


@pytest.mark.soak
@pytest.mark.parametrize("outage", ["stopped", "frozen"])
def test_an_outage_under_traffic_is_blamed_on_kafka_alone(willbuy, trained, page, tmp_path, outage):
    def codes():
        return [each["code"] for each in site.get("/overview")["problems"]]

    with LocalBroker(tmp_path / "kafka") as broker:
        willbuy.settings = msgspec.structs.replace(willbuy.settings, brokers=broker.address)
        site = Site(willbuy, patience="30s").ready()
        page.goto(site.url)
        replay = willbuy.start("replay", trained.data, "--from", trained.since, "--speed", 3000)
        until(lambda: site.get("/overview")["predictions"])
        shows(page, "#state", "All is well")

        java = broker._process
        broker.stop() if outage == "stopped" else java.send_signal(signal.SIGSTOP)
        try:
            shows(page, "#problems", "Kafka cannot be reached")
            assert page.locator("main.stale").count() == 1
            said = willbuy("status", code=1).stdout
            assert said.count("PROBLEM") == 1 and "[kafka_unreachable]" in said
            for _ in range(20):  # past the time at which a worker that is stuck gets the blame
                assert codes() == ["kafka_unreachable"] and site.problems() == {*codes()}
                time.sleep(1)
        finally:
            broker.start() if outage == "stopped" else java.send_signal(signal.SIGCONT)
        shows(page, "#state", "All is well")
        assert page.locator("main.stale").count() == 0
        replay.kill()


def _gain(message, rate):
    basket, bought = {each["item"] for each in message["items"]}, set(message["bought"])
    return rate + len(basket & bought) / len(basket | bought) if bought else -rate
