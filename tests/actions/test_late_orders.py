from tests.actions.recent import T, audience, event, visit
from willbuy.schemas.times import HOUR, MINUTE


def shop(hours, every, exported_at=None, probability=0.1):
    """A visit every 10 minutes, of which every so many buy. An export brings all orders so far."""
    visits, buys = [], []
    for number in range(hours * 6):
        at, buys_now = number * 10 * MINUTE, number % every == 0
        on_time = buys_now and exported_at is None
        visits.append(visit(str(number), None, probability, at, bought=["y"] * on_time))
        if on_time or (buys_now and at < exported_at):
            buys.append(event(str(number), at=at + MINUTE))
    return visits, buys


def test_with_an_export_only_visits_that_ended_before_its_newest_order_are_listed():
    chosen = audience(*shop(8, 10, exported_at=6 * HOUR))
    assert chosen.orders_until == T + 5 * HOUR + MINUTE
    assert set(chosen.rows["session"]) == {str(n) for n in range(25) if n % 10}
    assert chosen.waiting == 22
    assert "Orders arrive late, the newest from 2020-09-13 17:27 UTC" in chosen.left_out()[-1]


def test_a_visitor_waits_if_they_came_back_after_the_newest_order():
    visits, buys = shop(8, 10, exported_at=6 * HOUR)
    assert "1" not in audience([*visits, visit("1", None, 0.01, 7 * HOUR)], buys).rows["session"]


def test_before_the_first_export_all_wait_once_buyers_are_plainly_missing():
    chosen = audience(*shop(6, 5, exported_at=0, probability=0.2))
    assert (len(chosen.rows), chosen.waiting) == (0, 36)
    assert chosen.left_out()[0].startswith("No order has arrived yet")


def test_orders_that_were_on_time_and_have_stopped_are_waited_for():
    visits, buys = shop(24, 10)
    later = [visit(f"later{n}", None, 0.1, (144 + n) * 10 * MINUTE) for n in range(80)]
    assert audience(visits + later, buys).waiting >= 80


def test_a_small_shop_with_rare_orders_on_time_is_not_held_back_though_the_model_expects_more():
    chosen = audience(*shop(30, 100))
    assert (len(chosen.rows), chosen.orders_until) == (178, None)


def test_one_late_order_among_many_holds_nobody_back():
    visits, buys = shop(24, 10)
    assert audience(visits, [*buys, event("1", at=11 * MINUTE)]).orders_until is None


def test_unlabelled_visits_promise_no_orders():
    assert not audience([visit(str(n), at=n * HOUR, bought=None) for n in range(20)]).waiting
