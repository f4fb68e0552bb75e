import json
import tomllib

import msgspec
import polars as pl
import pytest

from tests.ingest.registry_stand_in import LOGIN, running_registry
from tests.ingest.test_checks import shop
from tests.ingest.tracked_shop import segment, values
from tests.stream.topics import write
from willbuy.engine.sessions.open_sessions import Sessions, finish_all
from willbuy.ingest.files.reader import read_log
from willbuy.offline.evaluation import check as checking
from willbuy.schemas.settings import Settings
from willbuy.storage.history import History


def checked(settings, *data):
    said = []
    return checking.check(settings, data, said.append), "\n".join(said)


def suggested(text):
    return tomllib.loads(text.partition("Suggested willbuy.toml")[2])


def test_the_command_names_the_preset_shows_a_visit_and_changes_nothing(willbuy, tmp_path):
    (tmp_path / "calls.jsonl").write_bytes(b"\n".join(values(segment)))
    text = willbuy("check", "calls.jsonl", code=1).stdout
    assert suggested(text) == {"tracker": "segment"}
    for part in ("anonymousId (", "'Product Removed'", "10:01:20 buy      item='3'", "'Shared' 1"):
        assert part in text
    assert [path.name for path in tmp_path.iterdir()] == ["calls.jsonl"]


def test_the_suggested_settings_read_the_shop_and_hold_no_password(tmp_path):
    events = shop(50).with_columns(pl.col("event").replace({"view": "pv", "purchase": "paid"}))
    events = events.select("time", "event", cookie="session_id", details=pl.struct("sku"))
    events.write_ndjson(path := tmp_path / "events.jsonl")
    is_usable, text = checked(Settings(**LOGIN), path)
    assert not is_usable and LOGIN["schema_registry_password"] not in text
    names = {
        name: ",".join(each) if type(each) is list else each
        for name, each in suggested(text).items()
    }
    is_usable, text = checked(Settings(**names), path)
    assert is_usable and "100 clicks, 10 carts, 10 buys" in text and "Nothing." in text


def test_another_shops_data_than_the_historys_is_named(tmp_path):
    settings = Settings(home=str(tmp_path / "home"))
    shop(100).write_csv(ours := tmp_path / "ours.csv")
    shop(100).with_columns(sku="x" + pl.col("sku")).write_csv(other := tmp_path / "other.csv")
    with History(settings) as history:
        history.add(
            finish_all(read_log([ours], settings).chunks(), Sessions(settings.timeout_ms)), "ours"
        )
        history.commit()
    assert "another shop" in checked(settings, other)[1]
    assert "another shop" not in checked(settings, ours)[1]


def test_a_sample_of_the_topics_is_checked_through_a_registry(settings, monkeypatch):
    monkeypatch.setattr(checking, "SAMPLE_RECORDS", 400 * settings.partitions)
    with running_registry() as registry:
        registry.schemas.append({"schema": "{}", "schemaType": "JSON"})
        for topic, events in (
            ("clicks", pl.col("event") != "purchase"),
            ("buys", pl.col("event") == "purchase"),
        ):
            rows = shop().filter(events).to_dicts()
            write(
                settings, topic, [b"\0\0\0\0\1" + json.dumps(row).encode() for row in rows] + [b"{"]
            )
        is_usable, text = checked(
            msgspec.structs.replace(settings, schema_registry=registry.url, **LOGIN)
        )
    assert is_usable and "200 buys" in text and "What looks wrong\n  Nothing." in text
    assert "clicks, partition 0, offset 2200: The record is not a JSON object" in text


@pytest.mark.parametrize("flag", [{}, {"tracker": "ga4"}])
def test_the_faults_of_the_untouched_ga4_export_are_named(real_data, flag):
    text = checked(Settings(**flag), real_data / "ga4-untouched")[1]
    for part in ("views (41%) have no item", "many items, up to 12", "ids that nobody viewed"):
        assert part in text
