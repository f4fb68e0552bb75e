"""Every feature, worked out slowly and plainly from the visits that ended earlier."""

import math
from collections import namedtuple
from datetime import UTC, datetime
from itertools import combinations, groupby, pairwise
from statistics import mean, pstdev

from willbuy.schemas.events import CART
from willbuy.schemas.times import DAY, HOUR

Row = namedtuple("Row", "ts item category kind")
HOURS, DAYS, WEEKS = 6 * HOUR, 2 * DAY, 16 * DAY
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


class Visit:
    def __init__(self, rows, bought=()):
        self.rows, self.bought = rows, set(bought)
        self.first, self.last = rows[0].ts, rows[-1].ts
        self.items = list(dict.fromkeys(row.item for row in rows))

    def places(self, item):
        return [at for at, row in enumerate(self.rows) if row.item == item]

    def carts(self, item):
        return sum(row.item == item and row.kind == CART for row in self.rows)

    def clicks(self, item):
        return len(self.places(item)) - self.carts(item)

    def dwell(self, item):
        return sum(two.ts - one.ts for one, two in pairwise(self.rows) if one.item == item)

    def category(self, item):
        return self.rows[self.places(item)[0]].category


def ratio(above, below):
    return above / below if below else 0


def std(values):
    return pstdev(values) if values else 0


def shrunk(hits, tries, prior):
    return (hits + 20 * prior) / (tries + 20)


def similarity(sets, one, two):
    both = sum(one in each and two in each for each in sets)
    return ratio(both, math.sqrt(sum(one in s for s in sets) * sum(two in s for s in sets)))


def paper_item(visit, item, earlier):
    clicked, bought = [each.items for each in earlier], [each.bought for each in earlier]
    k, category = visit.clicks(item), visit.category(item)
    c, b = sum(item in each for each in clicked), sum(item in each for each in bought)
    others = [other for other in visit.items if other != item]
    by_click = [similarity(clicked, item, other) for other in others]
    by_buy = [similarity(bought, item, other) for other in others]
    weights = [k + visit.clicks(other) for other in others]
    ratios = [ratio(x, y) * w for x, y, w in zip(by_buy, by_click, weights, strict=True)]
    found = {
        "item_clicks": k,
        "dwell": visit.dwell(item),
        "is_last": visit.rows[-1].item == item,
        "is_offer": category == "S",
        "is_uncategorised": category == "0",
        "is_regular": category in [str(number) for number in range(1, 13)],
        "clicked": c,
        "bought": b,
        "bought_clicks": b * k,
        "rate": b / (c + 10),
        "rate_clicks": b / (c + 10) * k,
    }
    for name, values in (("co_click", by_click), ("co_buy", by_buy), ("co_ratio", ratios)):
        found[f"{name}_sum"], found[f"{name}_max"] = sum(values), max(values, default=0)
        found[f"{name}_std"] = std(values)
    return found


def paper_visit(visit, earlier):
    items = [paper_item(visit, item, earlier) for item in visit.items]
    last, duration = paper_item(visit, visit.rows[-1].item, earlier), visit.last - visit.first
    pairs = list(combinations(visit.items, 2))
    alike = [similarity([each.items for each in earlier], *pair) for pair in pairs]
    weighted = [s * sum(map(visit.clicks, pair)) for s, pair in zip(alike, pairs, strict=True)]
    shares = [each["dwell"] / duration for each in items if each["dwell"]]
    began = datetime.fromtimestamp(visit.first / 1000, UTC)

    def of(name):
        return [each[name] for each in items]

    return {
        "duration": duration,
        "clicks": sum(of("item_clicks")),
        "distinct": len(items),
        "dwell_max": max(of("dwell")),
        "dwell_entropy": -sum(share * math.log(share) for share in shares),
        "twice": of("item_clicks").count(2),
        "thrice": sum(k >= 3 for k in of("item_clicks")),
        "uncategorised": sum(of("is_uncategorised")),
        "offers": sum(of("is_offer")),
        "regular": sum(of("is_regular")),
        "clicked_sum": sum(of("clicked")),
        "ever_bought": sum(b > 0 for b in of("bought")),
        "bought_sum": sum(of("bought")),
        "bought_clicks_sum": sum(of("bought_clicks")),
        "rate_max": max(of("rate")),
        "rate_sum": sum(of("rate")),
        "rate_clicks_sum": sum(of("rate_clicks")),
        "last_clicked": last["clicked"],
        "last_rate_clicks": last["rate_clicks"],
        "alike_sum": sum(alike),
        "alike_clicks_sum": sum(weighted),
        "alike_max": max(alike, default=0),
        "alike_clicks_max": max(weighted, default=0),
        "alike_std": std(alike),
        **{day: began.weekday() == number for number, day in enumerate(WEEKDAYS)},
        **{f"from_{hour}h": hour <= began.hour < hour + 4 for hour in range(0, 24, 4)},
    }


def always(visit, item):
    return True


def won(visit, item):
    return bool(visit.bought)


def sold(visit, item):
    return item in visit.bought


def repeated(visit, item):
    return visit.clicks(item) > 1


def carted(visit, item):
    return visit.carts(item) > 0


def entered(visit, item):
    return visit.rows[0].item == item


def left(visit, item):
    return visit.rows[-1].item == item


def rates(visit, item, earlier):
    """Give what earlier visits did with an item, by the names of the visit's features."""
    shop = [(each, other) for each in earlier for other in each.items]
    category = [pair for pair in shop if pair[0].category(pair[1]) == visit.category(item)]
    own = [pair for pair in shop if pair[1] == item]

    def recent(pairs, life, hit=always):
        return sum(hit(*pair) * 0.5 ** ((visit.last - pair[0].last) / life) for pair in pairs)

    def ladder(hit, *steps, prior=0):
        found = [prior]
        for pairs, life in steps:
            found.append(shrunk(recent(pairs, life, hit), recent(pairs, life), found[-1]))
        return found[1:]

    def habit(hit, among=always):
        levels = ([pair for pair in level if among(*pair)] for level in (shop, category, own))
        return ladder(hit, *((pairs, math.inf) for pairs in levels))[-1]

    always_sells = ladder(sold, (shop, math.inf))[0]
    always_wins = max(
        shrunk(sum(bool(each.bought) for each in earlier), len(earlier), 0), always_sells
    )
    above, steps = ((shop, WEEKS), (category, WEEKS)), ((own, WEEKS), (own, DAYS), (own, HOURS))
    sells, wins = ladder(sold, *above, prior=always_sells), ladder(won, *above, prior=always_wins)
    faded = len(own) - recent(own, WEEKS)
    all_time = min(ratio(sum(item in each.bought for each in earlier), len(own)), 1)
    lasting = shrunk(all_time * faded, faded, sells[1])
    sells += ladder(sold, *steps, prior=lasting)
    wins += ladder(won, *steps, prior=min(lasting + wins[1] - sells[1], 1))
    shop_wins, lately = ladder(won, (shop, WEEKS), (shop, HOURS), prior=always_wins)
    recent_share = (recent(shop, DAYS) + 1) / (recent(shop, WEEKS) + 1)
    seen = [each.last for each in earlier if item in each.items or item in each.bought]
    return {
        **dict(zip(("category_sells", "sells", "sells_2d", "sells_6h"), sells[1:], strict=True)),
        **dict(zip(("category_wins", "wins", "wins_2d", "wins_6h"), wins[1:], strict=True)),
        "popularity": recent(own, WEEKS) / (recent(shop, WEEKS) + 1),
        "trend": shrunk(recent(own, DAYS) / recent_share, recent(own, WEEKS), 1),
        "shop_trend": lately / shop_wins if shop_wins else 1,
        "usual_dwell": habit(lambda each, other: math.log1p(each.dwell(other) / 1000)),
        "usual_repeats": habit(repeated),
        "cart_rate": habit(carted),
        "entries": habit(entered),
        "exits": habit(left),
        "repeat_wins": habit(won, repeated) * repeated(visit, item),
        "cart_wins": habit(won, carted) * carted(visit, item),
        "entry_wins": habit(won, entered),
        "exit_wins": habit(won, left),
        "quiet": min(max(visit.first - max(seen, default=-math.inf), 0), 30 * DAY),
    }


def own_item(visit, item, known):
    places, own = visit.places(item), known[item]
    pulls = {other: known[other]["sells"] * len(visit.places(other)) for other in visit.items}
    categories = [visit.category(other) for other in visit.items]
    copied = ("sells_6h", "sells_2d", "sells", "wins", "category_sells", "popularity", "quiet")
    return {name: own[name] for name in copied} | {
        "item_carts": visit.carts(item),
        "click_share": len(places) / len(visit.rows),
        "clicks_behind": max(map(visit.clicks, visit.items)) - visit.clicks(item),
        "dwell_share": ratio(visit.dwell(item), visit.last - visit.first),
        "span": visit.rows[places[-1]].ts - visit.rows[places[0]].ts,
        "since": visit.last - visit.rows[places[-1]].ts,
        "first_place": places[0],
        "from_end": len(visit.rows) - 1 - places[-1],
        "item_returns": [key for key, _ in groupby(row.item for row in visit.rows)].count(item) - 1,
        "category_share": categories.count(visit.category(item)) / len(categories),
        "sells_share": ratio(pulls[item], sum(pulls.values()))
        or (not any(pulls.values())) / len(pulls),
        "chosen": ratio(own["sells"], own["wins"]),
    }


def own_visit(visit, known, items):
    rows, steps = visit.rows, list(pairwise(visit.rows))
    gaps = [two.ts - one.ts for one, two in steps]
    some_gaps = gaps or [0]
    first, last, top = rows[0].item, rows[-1].item, max(visit.items, key=visit.clicks)
    carts = [at for at, row in enumerate(rows) if row.kind == CART]
    repeats = {item: max(visit.clicks(item) - 1, 0) for item in visit.items}

    def of(name):
        return [known[item][name] for item in visit.items]

    means = "sells wins_6h wins_2d wins category_sells category_wins popularity trend usual_dwell"
    maxima = "sells_6h sells_2d sells wins repeat_wins cart_wins"
    return {
        **{f"{n}_mean": mean(of(n)) for n in (*means.split(), "usual_repeats", "cart_rate")},
        **{f"{n}_max": max(of(n)) for n in maxima.split()},
        **{f"{n}_min": min(of(n)) for n in ("wins", "quiet")},
        **{f"first_{n}": known[first][n] for n in ("wins", "entry_wins", "entries", "quiet")},
        **{f"last_{n}": known[last][n] for n in ("sells", "wins", "exits", "exit_wins")},
        "top_quiet": known[top]["quiet"],
        "shop_trend": known[first]["shop_trend"],
        "sells_repeats": sum(known[item]["sells"] * repeats[item] for item in visit.items),
        "hour": visit.first % DAY / HOUR,
        "gap_first": some_gaps[0],
        "gap_last": some_gaps[-1],
        "gap_mean": mean(some_gaps),
        "gap_min": min(some_gaps),
        "gap_max": max(some_gaps),
        "gap_std": std([math.log1p(gap / 1000) for gap in gaps]),
        "hasty": sum(gap < 3000 for gap in gaps),
        "attention": sum(math.log1p(gap / 30_000) for gap in gaps),
        "clicks_max": visit.clicks(top),
        "repeats": sum(repeats.values()),
        "returns": sum(each["item_returns"] for each in items),
        "reloads": sum(one.item == two.item and two.kind != CART for one, two in steps),
        "variety": len(visit.items) / len(rows),
        "switches": sum(one.category != two.category for one, two in steps),
        "span_max": max(each["span"] for each in items),
        "last_clicks": visit.clicks(last),
        "last_dwell": visit.dwell(last),
        "categories": len(set(map(visit.category, visit.items))),
        "carts": len(carts),
        "carted": len({rows[at].item for at in carts}),
        "before_cart": rows[carts[0]].ts - visit.first if carts else 0,
        "after_cart": visit.last - rows[carts[-1]].ts if carts else 0,
        "clicks_after_cart": len(rows) - 1 - carts[-1] if carts else 0,
    }


def slow_features(visit, earlier):
    """Give a visit's features by name, and those of each of its items."""
    known = {item: rates(visit, item, earlier) for item in visit.items}
    items = [paper_item(visit, i, earlier) | own_item(visit, i, known) for i in visit.items]
    return paper_visit(visit, earlier) | own_visit(visit, known, items), items
