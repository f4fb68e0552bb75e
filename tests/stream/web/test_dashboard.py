"""Two workers, seen through a browser and through `willbuy status`."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.commands import until
from tests.stream.outcomes import published
from tests.stream.topics import write
from tests.stream.web.shop import Site, clicks, now, send
from willbuy.schemas.times import DAY, format_instant
from willbuy.storage.registry import Registry
from willbuy.storage.rounds import Result, record_round

MARKUP = '<img src=x onerror="document.title=1">'


def aside(work, *arguments):
    """Playwright's event loop holds this thread, and the Kafka clients want their own."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work, *arguments).result()


def shows(page, where, text):
    page.locator(where).get_by_text(text).first.wait_for()


def test_one_page_and_one_command_cover_both_workers(willbuy, settings, trained, page):
    one, two = Site(willbuy), Site(willbuy)
    one.ready(), two.ready()
    until(lambda: [each["partitions"] for each in one.get("/overview")["workers"]] == [4, 4])
    page.goto(one.url)
    shows(page, "#likeliest", "No session is open")

    def replay(*period):
        events = int(willbuy("replay", trained.data, *period).stdout.split()[1].replace(",", ""))
        totals.append(totals[-1] + events)
        until(lambda: (seen := two.get("/overview"))["events"] == totals[-1] and not seen["lag"])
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
    assert seen["left"] and all(each["will_buy"] and not each["bought"] for each in seen["left"])
    shows(page, "#actual", f"{rate:.2%}")
    shows(page, "#rates svg", "v2")
    shows(page, "#left", seen["left"][0]["session"])
    shows(page, "#state", "All is well")

    sessions = [MARKUP, "buyer", *map(str, range(5))]
    aside(send, settings, "clicks", [each for s in sessions for each in clicks(s, item=MARKUP)])
    aside(send, settings, "buys", [{"session": "buyer", "ts": now(), "item": "1"}])
    for site in (one, two):
        until(lambda site=site: all(site.get(f"/sessions/{number}") for number in range(5)))
    listed = page.locator("#likeliest td:first-child")
    until(lambda: sorted(listed.all_inner_texts()) == sorted({*sessions} - {"buyer"}))
    assert page.locator("img").count() == 0 and page.title() == "willbuy"
    shows(page, "#likeliest", "it)")

    aside(write, settings, "clicks", [b"{"] * 35_000)
    aside(send, settings, "clicks", [each for n in range(2000) for each in clicks(f"mute-{n}")])
    for _ in range(2):
        record_round(settings, Result("failed", "The disk is full."), DAY)
    problems = ["records are rejected", "Buys have stopped", "The disk is full"]
    for problem in problems:
        shows(page, "#problems", problem)
    shows(page, "#rejects", "35,000")
    output = willbuy("status", code=1).stdout
    assert all(problem in output for problem in problems)

    assert one.worker.stop() == two.worker.stop() == 0
    assert "No worker is running" in willbuy("status", code=1).stdout


def _gain(message, rate):
    basket, bought = {each["item"] for each in message["items"]}, set(message["bought"])
    return rate + len(basket & bought) / len(basket | bought) if bought else -rate
