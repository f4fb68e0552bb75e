import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from willbuy.engine.sessions.events import Events
from willbuy.ingest.files.sorting import TimeSort


@given(st.lists(st.lists(st.integers(0, 30), max_size=20), max_size=8), st.integers(1, 40))
def test_spilled_rows_come_back_whole_in_time_order_and_alike_each_time(blocks, run):
    sort, rows = TimeSort(run, piece=3, chunk=7), []
    for times in blocks:
        block = [(ts, f"row number {len(rows) + at}") for at, ts in enumerate(times)]
        frame = pl.DataFrame(block, {"ts": pl.Int64, "item": pl.String}, orient="row")
        sort.add(Events.from_frame(frame))
        rows += block
    once, again = (
        [row for each in sort for row in each.to_frame()["ts", "item"].rows()] for _ in range(2)
    )
    assert once == again
    assert sorted(once) == sorted(rows)
    assert [ts for ts, _ in once] == sorted(ts for ts, _ in rows)
