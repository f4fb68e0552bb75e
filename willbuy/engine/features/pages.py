"""The features of a visit's lead-in, its pages and its source."""

import numpy as np

from willbuy.engine.counts.page_items import LANDING, SOURCE, is_visible
from willbuy.engine.counts.tables import Lookup
from willbuy.engine.counts.tallies import CountsLookup
from willbuy.engine.counts.visit_items import VisitItems
from willbuy.engine.features.group import Feature, Group
from willbuy.engine.features.rates import WEEKS, shrunk
from willbuy.engine.kernel import Array, kernel
from willbuy.engine.sessions.events import Rows
from willbuy.engine.sessions.visits import Spans
from willbuy.schemas.events import PAGE

_VISIT = (
    Feature(
        "lead_in",
        "time on the site before the first product view",
        "ms",
        "{} on the site before the first product",
        "landed on a product",
    ),
    Feature("lead_in_pages", "pages before the first product view", like="lead_in"),
    Feature("pages", "pages viewed", "number", "{} page view{s}", "no other page viewed"),
    Feature(
        "page_rate_mean",
        "mean buy rate of its pages, against the shop's",
        "ratio",
        "visitors of these pages buy {} times as often as others",
        "its pages are not known",
    ),
    Feature(
        "page_rate_max",
        "best buy rate of its pages, against the shop's",
        "ratio",
        like="page_rate_mean",
    ),
    Feature(
        "page_rate_min",
        "worst buy rate of its pages, against the shop's",
        "ratio",
        like="page_rate_mean",
    ),
    Feature(
        "page_rate_sum",
        "sum of the logarithms of its pages' rates, where over 1",
        like="page_rate_mean",
    ),
    Feature(
        "page_rate_last",
        "buy rate of its newest page, against the shop's",
        "ratio",
        like="page_rate_mean",
    ),
    Feature(
        "landing_rate",
        "buy rate of its landing page, against the shop's",
        "ratio",
        "visits that land on this page buy {} times as often as others",
        "its landing page is not known",
    ),
    Feature(
        "source_rate",
        "buy rate of its first source, against the shop's",
        "ratio",
        "visits from this source buy {} times as often as others",
        "its source is not known",
    ),
)


def _fill(found: Lookup, visits: Array, items: Array) -> None:
    _fill_lead_in(found.visits.spans, found.visits.events.rows, visits)
    if found.page_counts:
        _fill_rates(found.pages, found.page_counts, visits)


PAGES = Group("Pages and sources", _fill, _VISIT)


@kernel
def _fill_lead_in(spans: Spans, rows: Rows, visits: Array) -> None:
    for index in range(len(spans)):
        span, visit = spans[index], visits[index]
        for at in range(span.context_start, span.context_stop):
            if rows[at].kind == PAGE and is_visible(span, rows[at]):
                visit.pages += 1
                visit.lead_in_pages += rows[at].ts < span.first
                visit.lead_in = max(visit.lead_in, span.first - rows[at].ts)


@kernel
def _fill_rates(pages: VisitItems, counts: CountsLookup, visits: Array) -> None:
    for index in range(len(visits)):
        visit, total, number = visits[index], 0.0, 0
        for at in range(pages.visits[index].start, pages.visits[index].stop):
            own, others = counts.items[at], counts.categories[at]
            usual = others.recent_won[WEEKS] / max(others.recent_clicked[WEEKS], 1.0)
            rate = shrunk(own.recent_won[WEEKS], own.recent_clicked[WEEKS], usual)
            rate = rate / usual if usual else 1.0
            if pages.items[at].category == LANDING:
                visit.landing_rate = rate
            elif pages.items[at].category == SOURCE:
                visit.source_rate = rate
            else:
                visit.page_rate_min = min(visit.page_rate_min, rate) if number else rate
                visit.page_rate_max = max(visit.page_rate_max, rate)
                visit.page_rate_sum += max(np.log(rate), 0.0)
                visit.page_rate_last = rate
                total, number = total + rate, number + 1
        visit.page_rate_mean = total / max(number, 1)
