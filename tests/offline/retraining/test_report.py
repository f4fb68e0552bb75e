import shutil
from html.parser import HTMLParser

import msgspec
import pytest

from willbuy.engine.models.decision import MAX_RANKS, MAX_SIZES, Thresholds
from willbuy.offline.retraining.report import render
from willbuy.offline.retraining.retrain import retrain
from willbuy.offline.training.trial import TrainingRecord
from willbuy.storage.history import History
from willbuy.storage.registry import Registry

NAME = "<img src=x onerror=alert(1)> & {{ 7*7 }}"


class Page(HTMLParser):
    def __init__(self, data):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(data.decode())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_a_version_s_report_holds_its_figures_and_needs_nothing_else(served, shop, tmp_path):
    notes = retrain(served, [shutil.copytree(shop, tmp_path / NAME)]).notes
    page, held = Page((Registry(served).load().folder / "report.html").read_bytes()), notes.held_out
    wanted = ["Model v2", NAME, "2014-04-01", "6,000", "Current model (v1)", notes.verdict.why]
    for quality in (held.candidate, held.current, held.simple_rule):
        wanted.append(f"{quality.score:,.1f}")
        wanted += [f"{quality.precision_at[top]:.1%}" for top in ("1%", "5%", "10%")]
    wanted += [f"{notes.rule.threshold(1.0):.1%}", notes.importances[0][0][1:]]
    for live in (held.live["3"], held.live_simple_rule["3"]):
        wanted += [f"{live.buyers_in_top_tenth:.0%}", f"{live.auc:.3f}"]
    everyone, *selected = held.cut_offs
    assert everyone.visits == pytest.approx(held.candidate.visits, rel=0.01) and selected
    wanted += [f"{each.visits:,} ({each.visits / everyone.visits:.1%})" for each in selected]
    assert [each for each in wanted if each not in page.text] == []
    assert (page.tags.count("svg"), page.tags.count("polyline")) == (2, 5)
    assert {"img", "script", "link"}.isdisjoint(page.tags)
    assert {"src", "href"}.isdisjoint(page.attributes)


def test_the_paper_s_thresholds_are_a_table(served):
    manifest = Registry(served).manifest("v1")
    rule = Thresholds([0.123] * MAX_SIZES, [[0.456] * MAX_RANKS] * MAX_SIZES)
    notes = msgspec.structs.replace(msgspec.convert(manifest.notes, TrainingRecord), rule=rule)
    text = Page(render("v1", notes, manifest.trained, History(served).past())).text
    assert text.count("12.3%") >= MAX_SIZES and "45.6%" in text and "15 or more" in text
