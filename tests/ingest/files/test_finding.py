import bz2
import decimal
import gzip
import lzma
import tracemalloc
import uuid

import polars as pl
import pytest

from willbuy.ingest.files.reader import read_log
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import BUY, CART, CLICK, UNCART
from willbuy.schemas.settings import Settings

T = 1_710_410_400_000
ROW = f"session_id,time,sku\ns,{T},i\n"


def kinds(log):
    return sorted(pl.concat(log.frames())["kind"])


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("clicks.csv views.csv buys.parquet/part-0.csv", [CLICK, CLICK, BUY]),
        ("view_item.csv AddToCart.csv remove_from_cart-2024.csv", [CLICK, CART, UNCART]),
        ("product_viewed/a.csv order_completed/a.csv", [CLICK, BUY]),
        ("d=1/event=view/a.csv d=1/event=purchase/a.csv d=1/event=scroll/a.csv", [CLICK, BUY]),
        ("events.csv orders.csv", [CLICK, BUY]),
        ("shop-orders/a.csv", [CLICK]),
    ],
)
def test_names_of_files_and_folders_tell_kinds(read, names, expected):
    assert kinds(read(dict.fromkeys(names.split(), ROW))) == expected


def test_a_key_value_folder_gives_a_column_to_json_and_to_a_file_that_is_named(read, tmp_path):
    line = f'{{"session_id": "s", "time": {T}, "sku": "i"}}'
    log = read(
        {"what=paid/a.jsonl": line, "what=view/a.jsonl": line}, type_field="what", buy_types="paid"
    )
    assert kinds(log) == [CLICK, BUY]
    settings = Settings(type_field="what", buy_types="paid")
    assert kinds(read_log([tmp_path / "what=paid/a.jsonl"], settings)) == [BUY]


def test_every_file_that_is_passed_over_is_named(read):
    others = {
        "events.csv": ROW,
        "products.csv": f"sku,created_at\ni,{T}\n",
        "notes.md": "",
        "shop.json": '{\n"name": "ours"\n}',
        "clicks.csv.md5": "",
        "a.png": "",
    }
    log = read({"clicks.csv": ROW} | others)
    assert log.size == 1 and all(name in log.report() for name in others)


@pytest.mark.parametrize(
    "name", ["sales.csv", "old/march.csv", "events-1.csv.zst", "more.zip", "more.xlsx", "000000_0"]
)
def test_a_file_that_may_hold_events_and_is_not_read_stops_the_run(read, name):
    with pytest.raises(WillbuyError, match=name):
        read({"clicks.csv": ROW, name: ROW})


@pytest.mark.parametrize(
    ("mark", "name"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/a", "Hudi"),
        ("metadata/1.metadata.json", "Iceberg"),
    ],
)
def test_a_table_whose_files_do_not_tell_its_contents_is_refused(read, tmp_path, mark, name):
    with pytest.raises(WillbuyError, match=name):
        read({"day=1/part-0.csv": ROW, mark: "{}"})
    with pytest.raises(WillbuyError, match=name):
        read_log([tmp_path / "day=1/part-0.csv"], Settings())


def test_three_kinds_of_compression_are_read(read):
    codecs = {"a.csv.gz": gzip, "b.csv.bz2": bz2, "c.csv.xz": lzma}
    assert read({name: codec.compress(ROW.encode()) for name, codec in codecs.items()}).size == 3


def test_a_file_with_no_header_needs_its_columns_unless_it_is_plainly_yoochooses(read):
    for text in (f"1,7,3,pv,{T}\n", f"1,{T},7,2\n", "1,2024-03-14T10:00:00Z,7,pv\n"):
        with pytest.raises(WillbuyError, match="--columns"):
            read({"a.csv": text})
    text = {"a.csv": f"1,7,3,pv,{T}\n1,7,3,buy,{T}\n"}
    assert kinds(read(text, columns="user,item,category,type,ts", click_types="pv")) == [CLICK, BUY]
    with pytest.raises(WillbuyError, match="--columns has 3 names, but line 1 has 5"):
        read(text, columns="user,item,ts")


@pytest.mark.parametrize("index", [False, True])
def test_yoochooses_files_are_read_after_pandas_has_saved_them(read, index):
    import pandas as pd

    rows = [[5, "2014-04-07T10:51:09.277Z", 42, 0], [6, "2014-04-07T10:52:09.277Z", 43, 0]]
    log = read({"clicks.csv": pd.DataFrame(rows).to_csv(index=index)})
    assert pl.concat(log.frames())["session", "item"].rows() == [("5", "42"), ("6", "43")]


def test_decimals_and_uuids_in_parquet_give_the_ids_usual_text(tmp_path):
    session, item = (
        uuid.UUID(int=2**100),
        pl.Series([decimal.Decimal(10**18)], dtype=pl.Decimal(38, 9)),
    )
    table = pl.DataFrame(
        {"session": [session.bytes], "ts": [T], "item": item, "price": item / 10**17}
    )
    table.write_parquet(tmp_path / "a.parquet")
    events = next(read_log([tmp_path], Settings()).frames())
    assert events["session", "item", "price"].rows() == [(str(session), str(10**18), 10)]


def test_numbers_beside_json_text_give_the_ids_usual_text_too(tmp_path):
    user = pl.Series([decimal.Decimal(42)], dtype=pl.Decimal(38, 9))
    columns = {"session": [7.0], "^ts$": [T], "user": user, "details": ['{"sku": 1}']}
    pl.DataFrame(columns).write_parquet(tmp_path / "a.parquet")
    events = next(read_log([tmp_path], Settings(item_field="details.sku")).frames())
    assert events["session", "user", "item"].rows() == [("7", "42", "1")]


@pytest.mark.parametrize("start", [ROW, f'{{"session": "s", "ts": {T}, "item": 1}}\n'])
@pytest.mark.parametrize("blank", ["\n", " \n"])
def test_blank_lines_take_no_memory_and_keep_the_numbering(read, start, blank):
    row, gap = start.splitlines(keepends=True)[-1], blank * 3_000_000
    text = start + row * 200 + gap + row + gap + row.replace(str(T), "7")
    read({"a.txt": start})
    tracemalloc.start()
    try:
        log = read({"a.txt": text})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert log.size == 202 and f"line {text.count(chr(10))}:" in log.report()
    assert peak < 150 * 2**20
