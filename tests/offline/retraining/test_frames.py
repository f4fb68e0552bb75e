import shutil
import subprocess
import sys

import pandas as pd
import polars as pl
import pytest

import willbuy
from willbuy.ingest.files.reader import read_log
from willbuy.offline.evaluation.predict import predict
from willbuy.schemas.errors import WillbuyError
from willbuy.schemas.times import format_instant
from willbuy.storage.registry import Registry

NAMES = ["session", "ts", "item", "category"]


@pytest.fixture
def clicks(shop):
    return pl.read_csv(shop / "clicks.dat", has_header=False, new_columns=NAMES, infer_schema=False)


def test_a_polars_frame_gets_what_predict_gives_for_the_file(served, shop, clicks):
    chunks = read_log([shop / "clicks.dat"], served).chunks()
    wanted = [each for batch in predict(served, Registry(served).load(), chunks) for each in batch]
    frame = willbuy.load(home=served.home_path).predict(clicks.lazy())
    assert frame["id", "probability", "will_buy", "in_sample"].rows() == [
        (each.id, each.probability, each.will_buy, each.in_sample) for each in wanted
    ]
    baskets = [[item["item"] for item in items] for items in frame["items"].to_list()]
    assert baskets == [[item.item for item in each.items] for each in wanted] and any(baskets)
    assert format_instant(frame["ended_at"].dt.epoch("ms")[0]) == wanted[0].ended_at


def test_a_pandas_frame_gets_the_same_as_pandas(served, shop, clicks):
    model = willbuy.load("v1", home=served.home)
    frame = model.predict(pd.read_csv(shop / "clicks.dat", names=NAMES, parse_dates=["ts"]))
    assert isinstance(frame, pd.DataFrame) and model.version == "v1"
    assert frame["probability"].tolist() == model.predict(clicks)["probability"].to_list()


def test_rows_that_are_left_out_give_a_warning(served, clicks):
    clicks[0, "ts"] = "yesterday"
    with pytest.warns(UserWarning, match="Left out 1 "):
        willbuy.load(home=served.home).predict(clicks[:500])


def test_mistakes_say_what_to_do(served, clicks, tmp_path):
    with pytest.raises(WillbuyError, match="Run `willbuy retrain`"):
        willbuy.load(home=tmp_path / "nowhere")
    with pytest.raises(WillbuyError, match="No setting is named hom"):
        willbuy.load(hom="somewhere")
    model = willbuy.load(home=served.home)
    with pytest.raises(WillbuyError, match="data frame, not list"):
        model.predict([])
    with pytest.raises(WillbuyError, match="no column for the item"):
        model.predict(clicks.drop("item"))
    shutil.rmtree(Registry(served).folder / "v1")
    with pytest.raises(WillbuyError, match="v1 has been deleted"):
        model.predict(clicks)


def test_importing_willbuy_or_its_command_loads_nothing_heavy():
    code = "import sys, willbuy.cli.main; print({'numpy', 'polars'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
