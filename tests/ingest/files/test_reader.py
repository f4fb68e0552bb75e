import gzip
import json
import re
from datetime import UTC, datetime

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from willbuy.engine.sessions.events import TABLE
from willbuy.ingest.files import lines as files
from willbuy.ingest.files.reader import read_frame, read_log
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import BUY, CART, CLICK
from willbuy.schemas.settings import Settings

T = 1_600_948_626_000  # 2020-09-24T11:57:06Z
BIG = "2144415922528452715"
EXPORT = f"""event_time,event_type,product_id,category_id,brand,price,user_id,user_session
2020-09-24 11:57:06 UTC,view,007,{BIG},acme,32.5,u1,a
2020-09-24 11:57:07 UTC,cart,7,{BIG},,32.5,u1,a
2020-09-24 11:57:08 UTC,purchase,{BIG},3,acme,12.5,,b
"""
SHOWN = ["session", "item", "category", "user", "ts", "kind", "labelled", "price", "quantity"]
EVENTS = [
    ("a", "007", BIG, "u1", T, CLICK, True, 32.5, 0),
    ("a", "7", BIG, "u1", T + 1000, CART, True, 32.5, 0),
    ("b", BIG, "", "", T + 2000, BUY, True, 12.5, 0),
]
CLICKS = "2,2020-09-24T11:57:07.000Z,11,S\n1,2020-09-24T11:57:06.000Z,10,0\n"
BUYS = "1,2020-09-24T11:57:08.000Z,10,1250,2\n"
PAIR = [
    ("1", "10", "0", "", T, CLICK, True, 0, 0),
    ("2", "11", "S", "", T + 1000, CLICK, True, 0, 0),
    ("1", "10", "", "", T + 2000, BUY, True, 1250, 2),
]
GOOD = "session,ts,item\n" + f"s,{T},i\n" * 300

FORMS = {
    "clean": lambda text: text,
    "tabs": lambda text: text.replace(",", "\t"),
    "pipes": lambda text: text.replace(",", "|"),
    "semicolons": lambda text: text.replace(",", ";").replace("12.5", "12,5"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no last newline": str.rstrip,
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n,,,\n  \n"),
    "title": lambda text: "Shop export, 24 September 2020\nAll items\n\n" + text,
    "comments": lambda text: "# Date: 2020-09-24\n# Source: shop\n" + text,
    "quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "spaced quotes": lambda text: re.sub(r"[^,\n]+", r' "\g<0>"', text),
    "padding": lambda text: text.replace(",", " , "),
    "last separator": lambda text: text.replace("\n", ",\n"),
    "letter case": lambda text: text.replace("event_t", "Event T").replace("view", "VIEW"),
    "padded header": lambda text: re.sub(r"(_[a-z]+),", r"\1 ,", text),
    "line break in a cell": lambda text: text.replace("acme", '"ac\n""me"""'),
    "inches": lambda text: text.replace("acme", 'tv 32" wide', 1),
    "currency": lambda text: text.replace("12.5", "$12.50"),
    "null words": lambda text: text.replace(",,", ",NULL,"),
}


def rows(log):
    frame = pl.concat(log.frames())
    assert frame.schema == TABLE
    return frame[SHOWN].rows()


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("form", FORMS)
def test_every_ordinary_form_of_an_export_gives_the_same_events(read, form):
    assert rows(read({"events.csv": FORMS[form](EXPORT)})) == EVENTS


@pytest.mark.parametrize("form", FORMS)
def test_every_ordinary_form_of_a_headerless_pair_gives_the_same_events(read, form):
    assert rows(read({"clicks.dat": FORMS[form](CLICKS), "buys.dat": FORMS[form](BUYS)})) == PAIR


def test_headerless_files_are_told_apart_by_their_columns(read):
    assert rows(read({"a.dat": CLICKS, "b.dat": BUYS})) == PAIR


def test_rows_keep_their_line_numbers_across_blocks_and_quoted_line_breaks(read, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 700)
    text = "session,ts,item,note\n" + f's,{T},i,"a\nb"\n' * 150 + "s,never,i,\n"
    log = read({"log.csv": text})
    assert log.size == 150
    assert "log.csv, line 302: 'never' is not a date" in log.report()


def test_gzip_json_lines_parquet_and_data_frames_give_the_same_events(tmp_path):
    table = pl.read_csv(EXPORT.encode(), schema_overrides={"product_id": pl.String})
    typed = table.with_columns(
        pl.col("event_time").str.head(19).str.to_datetime(time_zone="UTC")
    ).with_columns(pl.col("event_time").dt.convert_time_zone("Asia/Tokyo"))
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(EXPORT.encode()))
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(table.write_ndjson().encode()))
    typed.write_parquet(tmp_path / "a[1].parquet")
    for path in tmp_path.iterdir():
        assert rows(read_log([path], Settings())) == EVENTS
    for frame in (table, typed, typed.lazy(), pd.DataFrame(typed.to_dict(as_series=False))):
        assert rows(read_frame(frame, Settings())) == EVENTS


def test_ids_that_pandas_made_floats_are_whole_again_unless_digits_were_lost(read):
    frame = pd.DataFrame({"session": [1, 2], "ts": [T, T], "item": [7, 8], "user": [5, None]})
    for log in (read_frame(frame, Settings()), read({"log.csv": frame.to_csv()})):
        assert [row[3] for row in rows(log)] == ["5", ""]
    log = read_frame(frame.assign(user=[int(BIG), None]).astype({"user": float}), Settings())
    assert "Emptied 1 unreadable values: 'user' 1" in log.report()
    with pytest.raises(WillbuyError, match="wrong_type"):
        read_frame(frame.assign(item=[int(BIG), 1]).astype({"item": float}), Settings())


def test_retailrocket_has_visitors_in_place_of_sessions(read):
    text = f"timestamp,visitorid,event,itemid,transactionid\n{T},9,addtocart,4,\n"
    log = read({"events.csv": text + f"{T},9,transaction,4,77\n"})
    assert [row[:6] for row in rows(log)] == [("9", "4", "", "9", T, kind) for kind in (CART, BUY)]


@pytest.mark.parametrize("name", ["events.jsonl", "events.parquet"])
def test_a_ga4_export_gives_an_event_for_each_item(tmp_path, name):
    common = {"event_timestamp": T * 1000, "user_pseudo_id": "1.5"}
    items = [{"item_id": "a", "price": 2.5}, {"item_id": "b", "price": 1.0}]
    text = lines(
        common | {"event_name": "scroll", "items": []},
        common | {"event_name": "view_item", "items": items[:1]},
        common | {"event_name": "purchase", "items": items},
    )
    (tmp_path / "events.jsonl").write_text(text)
    pl.read_ndjson(text.encode()).write_parquet(tmp_path / "events.parquet")
    log = read_log([tmp_path / name], Settings())
    found = [(row[0], row[1], row[5], row[7]) for row in rows(log)]
    assert found == [("1.5", "a", CLICK, 2.5), ("1.5", "a", BUY, 2.5), ("1.5", "b", BUY, 1)]
    assert "Ignored 1 rows of other types: 'scroll' 1" in log.report()


def test_a_log_with_only_user_ids_takes_them_as_sessions(read):
    log = read(
        {"a.csv": f"user_id,ts,item\nu,{T},i\n", "b.jsonl": lines({"user": 2, "ts": T, "item": 1})}
    )
    assert [row[0] for row in rows(log)] == ["u", "2"]


def test_other_names_are_asked_for_and_then_taken_from_the_settings(read):
    text = {"log.csv": f"Besuch;Zeit;Artikel;Art\nb;{T};x;Blick\nb;{T};x;Kauf\nb;{T};x;view\n"}
    with pytest.raises(WillbuyError, match=r"log.csv: .*'Besuch'.*--session-field"):
        read(text)
    names = {"session_field": "besuch", "time_field": "Zeit", "item_field": "sku, Artikel"}
    log = read(text, **names, type_field="Art", click_types="blick", buy_types="Kauf")
    assert [row[5] for row in rows(log)] == [CLICK, BUY]


def test_a_date_and_a_time_may_have_a_column_each(read):
    assert read({"log.csv": "Date,Time,Session,SKU\n2020-09-24,11:57:06,s,i\n"}).first == T


def test_with_carts_off_they_are_ignored(read):
    assert rows(read({"events.csv": EXPORT}, carts=False)) == [EVENTS[0], EVENTS[2]]


def test_with_carts_off_a_file_of_carts_is_ignored_too(read):
    log = read({"clicks.dat": CLICKS, "carts.dat": CLICKS, "buys.dat": BUYS}, carts=False)
    assert rows(log) == PAIR and "Ignored 2 rows of other types: 'cart' 2." in log.report()


def test_clicks_without_buys_are_unlabelled(read):
    log = read({"clicks.dat": CLICKS, "buys.dat": ""})
    assert not log.labelled
    assert "buys.dat has no rows" in log.report()
    assert not any(chunk.rows["labelled"].any() for chunk in log.chunks())


def test_the_report_says_what_was_taken_and_found(read):
    report = read({"events.csv": EXPORT + EXPORT.replace("view", "add_to_wishlist")}).report()
    assert "session = user_session, time = event_time, item = product_id" in report
    assert "1 clicks, 2 carts, 2 buys, 2 sessions, from 2020-09-24T11:57:06.000Z to" in report
    assert "'add_to_wishlist' 1" in report


def test_the_test_file_and_readme_of_yoochoose_are_not_training_data(read, tmp_path):
    test = CLICKS.replace(",1", ",9")
    names = {"yoochoose-clicks.dat": CLICKS, "yoochoose-buys.dat": BUYS, "yoochoose-test.dat": test}
    assert rows(read(names | {"dataset-README.txt": "About"})) == PAIR
    assert rows(read_log(sorted(tmp_path.iterdir()), Settings())) == PAIR
    assert read_log([tmp_path / "yoochoose-test.dat"], Settings()).size == 2


def test_the_test_file_is_not_taken_from_a_folder_that_lacks_the_buys(read):
    assert read({"yoochoose-clicks.dat": CLICKS, "yoochoose-test.dat": CLICKS}).size == 2


def test_a_folder_of_daily_folders_is_read_whole(read):
    header, *events = EXPORT.splitlines(keepends=True)
    days = {f"day={day}/part.csv": header + event for day, event in enumerate(reversed(events))}
    assert rows(read(days | {"_SUCCESS": "", "day=1/.part.csv": "x"})) == EVENTS


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("s,,i", "missing_field"),
        (f"s,{T},i,j", "columns"),
        (f's,{T},"i', "quotes"),
        (f's,{T},"i"j', "quotes"),
        ("s,2020-02-30T00:00:00Z,i", "bad_time"),
        ("s,2020-09-24,i", "bad_time"),
        ("s,0,i", "bad_time"),
        (f"s,{T},i\0", "bad_id"),
        (f"s,{T},2.14442E+18", "bad_id"),
        (f"s,{T},{'é' * 257}", "too_long"),
        (f"s,{T},\udce9", "encoding"),
    ],
)
def test_a_bad_row_is_left_out_and_named_by_file_and_line(read, row, cause):
    text = GOOD + row + "\n" + f"s,{T},i\n" * 5
    log = read({"log.csv": text.encode(errors="surrogateescape")})
    assert log.size == 305
    assert re.search(f"Left out 1 for {cause}:\n.*log.csv, line 302: ", log.report())


def test_over_one_bad_row_in_a_hundred_stops_the_run(read):
    assert read({"log.csv": GOOD + "s,x,i\n" * 3}).size == 300
    with pytest.raises(WillbuyError, match=r"(?s)4 of 304 rows are bad.*line 302"):
        read({"log.csv": GOOD + "s,x,i\n" * 4})


def test_day_and_month_are_told_by_the_file_or_the_setting_and_never_guessed(read):
    text = "session,ts,item\ns,01/02/2020 10:00,i\n"
    february, january = (datetime(2020, *day, 10, tzinfo=UTC) for day in ((2, 1), (1, 2)))
    with pytest.raises(WillbuyError, match=r"line 2: .*'01/02/2020 10:00'.*--date-order"):
        read({"log.csv": text})
    assert read({"log.csv": text}, date_order="mdy").first == january.timestamp() * 1000
    assert read({"log.csv": text + "s,13/02/2020 10:00,i"}).first == february.timestamp() * 1000


def test_another_encoding_is_read_when_it_is_named(read):
    text = {"events.csv": EXPORT.encode("utf-16")}
    with pytest.raises(WillbuyError, match="--encoding utf-16"):
        read(text)
    assert rows(read(text, encoding="utf-16")) == EVENTS


def test_ids_with_thousands_separators_are_pointed_out(read):
    assert "thousands" in read({"log.csv": f'session,ts,item\ns,{T},"1,283,197"\n'}).report()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("yoochoose-data.7z", b"7z\xbc\xaf\x27\x1c", "Unpack it"),
        ("log.csv", b"PK\x03\x04", "workbook"),
        ("log.csv", b"", "no events"),
        ("log.csv", b"session,ts,item\n", "no events"),
        ("log.csv", b"session,ts,item,item\n", "two columns"),
        ("log.csv.gz", gzip.compress(GOOD.encode())[:-9], "cannot be read"),
        ("log.parquet", b"PAR1 and no more", "cannot be read"),
        ("log.json", b'[{"session": 1}]', "one event a line"),
        ("log.csv.gz", gzip.compress(GOOD.encode() + b"x" * 10**7), "line 302 is longer"),
        ("log.dat", f"s,{T},i,purchase\n".encode(), "--columns"),
        ("log.csv", (GOOD + 'a","b\n' * 50_000).encode(), "quotes do not pair up from line 302"),
        ("notes.md", b"", "holds no log files"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_log_is_refused_with_the_cause(read, name, content, message):
    with pytest.raises(WillbuyError, match=message):
        read({name: content})


def test_a_parquet_file_with_a_byte_changed_gives_events_or_a_message(tmp_path):
    pl.read_csv(GOOD.encode()).write_parquet(
        path := tmp_path / "log.parquet", compression="uncompressed"
    )
    content, refused = path.read_bytes(), 0
    for at in range(4, 100):  # Some of these make polars panic.
        path.write_bytes(content[:at] + b"\0" + content[at + 1 :])
        try:
            read_log([path], Settings())
        except WillbuyError:
            refused += 1
    assert refused


PIECES = [b",", b";", b'"', b"\n", b"\r", b" ", b"\0", b"\xff", b"{", b"}", b"[", b"1", b"item"]


@examples(max_examples=60)
@given(
    st.sampled_from([EXPORT, CLICKS, pl.read_csv(EXPORT.encode()).write_ndjson()]),
    st.lists(st.tuples(st.integers(0, 300), st.integers(0, 9), st.sampled_from(PIECES))),
)
def test_a_damaged_file_gives_events_or_a_message(tmp_path_factory, text, damage):
    content, path = bytearray(text.encode()), tmp_path_factory.getbasetemp() / "damaged.csv"
    for at, size, piece in damage:
        content[at : at + size] = piece
    path.write_bytes(content)
    try:
        log = read_log([path], Settings())
    except WillbuyError as error:
        assert "damaged.csv" in str(error)
    else:
        assert sum(map(len, log.chunks())) == log.size
