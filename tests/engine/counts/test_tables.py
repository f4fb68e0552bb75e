import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engine.random_visits import at_ends, random_visits, visits_from
from tests.shops import START
from willbuy.engine.counts.tables import Counts
from willbuy.engine.features.compute import compute_features
from willbuy.engine.journal import pack
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import CLICK

CAPS = (30, 80)


def seen_by(counts, visits):
    features = compute_features(counts, visits, visits.spans["last"])
    return counts.sizes, features.visits.tobytes(), features.items.tobytes()


def restored(journal, *caps):
    counts = Counts(*caps)
    counts.restore(journal)
    return counts


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.integers(3, 40), st.sampled_from([(), CAPS]))
def test_batches_and_restores_change_nothing_even_through_evictions(seed, size, caps):
    visits, straight, counts, journal = (
        random_visits(seed, 90, 40),
        Counts(*caps),
        Counts(*caps),
        [],
    )
    straight.add(at_ends(visits))
    for number, at in enumerate(range(0, len(visits), size)):
        counts.add(at_ends(visits[at : at + size]))
        change = counts.changes()
        journal = [*([] if change.whole else journal), *change.entries]
        if number % 3 == 2:
            counts = restored(journal, *caps)
    assert seen_by(restored(journal, *caps), visits) == seen_by(straight, visits)


def test_a_checkpoint_holds_only_what_changed_until_the_journal_outgrows_the_tables():
    visits, counts = random_visits(1, 3000, 2000), Counts()
    counts.add(at_ends(visits))
    first = counts.changes()
    counts.add(at_ends(visits[:5]))
    second = counts.changes()
    assert (first.whole, second.whole, [*counts.changes().entries]) == (True, False, [])
    assert sum(map(len, second.entries)) * 100 < sum(map(len, first.entries))
    for _ in range(4):
        counts.add(at_ends(visits))
    assert counts.changes().whole


def test_a_change_holds_the_counts_of_its_moment_however_late_it_is_read():
    visits, counts, then = random_visits(3, 200, 40), Counts(), Counts()
    changes = []
    for part in (visits[:100], visits[100:]):
        counts.add(at_ends(part))
        changes.append(counts.changes())
    counts.add(at_ends(visits))
    then.add(at_ends(visits))
    journal = [entry for change in changes for entry in change.entries]
    assert seen_by(restored(journal), visits) == seen_by(then, visits)


def test_tables_that_have_grown_are_restored():
    visits, counts = random_visits(2, 8000, 20_000), Counts()
    counts.add(at_ends(visits))
    assert counts.sizes[1] > 40_000
    assert seen_by(restored(counts.changes().entries), visits) == seen_by(counts, visits)


def test_above_the_caps_what_is_rare_or_stale_goes_and_the_rest_stays_exact():
    rows = [
        (session, item, "", START + session, CLICK)
        for session in range(500)
        for item in ("a", "b", f"rare{session}")
    ]
    visits, counts = visits_from(rows), Counts(*CAPS)
    counts.add(at_ends(visits))
    assert np.all(np.array(counts.sizes) <= np.array(CAPS) + 3)
    features = compute_features(counts, visits[:1], visits.spans["last"][:1])
    assert features.column("clicked").tolist() == [500, 500, 0]
    assert features.column("co_click_max").tolist() == [1, 1, 0]


def test_counts_of_another_format_are_refused():
    with pytest.raises(WillbuyError, match="another release"):
        Counts().restore([b"\0" + pack(format=np.array([99]))])
