import json

import polars as pl
import pytest

from tests.ingest.tracked_shop import WRITERS, T, ga4, own, segment, values
from willbuy.ingest.decoding import Decoder
from willbuy.ingest.files.reader import read_log
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.events import BUY, CART, CHECKOUT, CLICK, IDENTIFY, PAGE, UNCART
from willbuy.schemas.input_settings import InputSettings
from willbuy.schemas.settings import Settings
from willbuy.schemas.trackers import TRACKERS, load_tracker


def decoded(lines, **settings):
    return Decoder(Settings(**settings)).decode(lines, "clicks")


def from_file(path, **settings):
    return pl.concat(read_log([path], Settings(**settings)).frames()).rows()


@pytest.fixture(scope="module")
def expected():
    events = decoded(values(own)).events.to_frame()
    assert events["kind"].to_list() == [
        *(PAGE, CLICK, CART, CLICK, CLICK, CART, CLICK, CART, UNCART, CHECKOUT, BUY, BUY)
    ]
    assert events[-1]["session", "user", "item", "price"].rows() == [("", "ann", "3", 9.5)]
    return events.rows()


@pytest.mark.parametrize("writer", WRITERS)
def test_each_tracker_gives_the_same_events_on_a_topic_and_in_each_kind_of_file(
    writer, expected, tmp_path
):
    lines, tracker = values(WRITERS[writer]), writer.removesuffix("_tsv")
    result = decoded(lines, tracker=tracker)
    assert (result.events.to_frame().rows(), result.rejects, result.ignored) == (expected, [], 1)
    (tmp_path / "events.txt").write_bytes(b"\n".join(lines))
    if writer == tracker:
        table = pl.read_ndjson(b"\n".join(lines))
        table.write_parquet(tmp_path / "events.parquet")
        # A warehouse's CSV export holds what is nested as JSON text.
        as_text = [
            {
                name: json.dumps(each) if type(each) in (dict, list) else each
                for name, each in row.items()
            }
            for row in map(json.loads, lines)
        ]
        pl.DataFrame(as_text).write_csv(tmp_path / "events.csv")
    for path in tmp_path.iterdir():
        assert from_file(path, tracker=tracker) == expected, path.name


@pytest.mark.parametrize("writer", WRITERS)
def test_without_the_preset_its_name_is_given(writer, tmp_path):
    lines, flag = values(WRITERS[writer]), f"--tracker {writer.removesuffix('_tsv')}"
    (tmp_path / "events.txt").write_bytes(b"\n".join(lines))
    with pytest.raises(WillbuyError, match=flag):
        from_file(tmp_path)
    result = decoded(lines)
    assert result.rejects and all(flag in detail for _, _, detail in result.rejects)
    assert len(set(result.records)) + len(result.rejects) == len(lines)


@pytest.mark.parametrize("tracker", TRACKERS)
def test_a_preset_holds_only_settings_and_leaves_our_own_messages_readable(tracker, expected):
    assert load_tracker(tracker).settings.keys() <= set(InputSettings.__struct_fields__)
    assert decoded(values(own), tracker=tracker).events.to_frame().rows() == expected


def test_a_setting_overrides_only_its_part_of_a_preset():
    events = decoded(values(segment), tracker="segment", item_field="properties.sku,sku").events
    assert events.texts("item")[-2:] == ["s2", "s3"] and events.texts("user")[-1] == "ann"


def test_ga4s_parameters_are_reached_by_key_in_either_order(tmp_path):
    def parameter(key, **value):
        return {"value": {"string_value": None, "int_value": None} | value, "key": key}

    event = ga4(T, "d", None, "click", ["1"]) | {"user_first_touch_timestamp": (T - 5) * 1000}
    event["event_params"] = [
        parameter("ga_session_number", int_value=3),
        parameter("medium", string_value="cpc"),
        parameter("source", string_value="google"),
    ]
    line, columns = json.dumps(event).encode(), ("visit_number", "first_seen", "source")
    frame = decoded([line], tracker="ga4").events.to_frame()
    assert frame[columns].rows() == [(3, T - 5, "google / cpc")]
    pl.read_ndjson(line).write_parquet(tmp_path / "events.parquet")
    assert from_file(tmp_path, tracker="ga4") == frame.with_columns(labelled=False).rows()


def test_an_identify_call_links_a_device_to_a_user():
    call = {"type": "identify", "anonymousId": "d", "timestamp": T, "userId": "ann"}
    lines = [json.dumps(each).encode() for each in (call, call | {"userId": None})]
    result = decoded(lines, tracker="segment")
    assert result.events.to_frame()["session", "user", "kind"].rows() == [("d", "ann", IDENTIFY)]
    assert result.ignored_types == {"(no visitor id)": 1}


def test_the_real_ga4_export_needs_only_its_preset(real_data):
    log = read_log(sorted((real_data / "ga4").iterdir())[:2], Settings(tracker="ga4"))
    events = pl.concat(log.frames())
    assert set(events["kind"]) >= {CLICK, BUY, CHECKOUT, PAGE} and not log.details.bad
    assert events["visit_number"].min() == 1 and (events["first_seen"] > 0).mean() > 0.9
    assert events["page"].str.contains(r"^/[^A-Z?#]*$").all()
    assert "google / organic" in events["source"]
