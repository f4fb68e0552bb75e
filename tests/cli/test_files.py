import json

import pytest


def test_a_generated_shop_is_not_written_over(willbuy, tmp_path):
    willbuy("generate", "shop", "--sessions", 50)
    before = (tmp_path / "shop/clicks.dat").read_bytes()
    assert "exists" in willbuy("generate", "shop", "--sessions", 9, code=1).stderr
    assert (tmp_path / "shop/clicks.dat").read_bytes() == before


@pytest.mark.parametrize("command", [["audience"], ["predict", "shop"]])
def test_an_output_whose_name_tells_no_format_is_not_written(willbuy, tmp_path, command):
    assert "a .jsonl file" in willbuy(*command, "--out", "list.xlsx", code=1).stderr
    assert not (tmp_path / "list.xlsx").exists()


def test_the_mapping_comes_from_flags_variables_and_the_file_together(willbuy, tmp_path):
    (tmp_path / "log.csv").write_text("who,when,what,how\na,2020-01-01 10:00,x,paid\n")
    (tmp_path / "out.dat").write_text("a;x\n")
    (tmp_path / "willbuy.toml").write_text('session_field = "who"\nbuy_types = ["paid", "won"]\n')
    variables = {"WILLBUY_TIME_FIELD": "when", "WILLBUY_TYPE_FIELD": "how"}
    flags = ["--sessions", 4, "--item-field", "what", "--json"]
    done = willbuy("evaluate", "out.dat", "log.csv", *flags, env=variables)
    assert json.loads(done.stdout)["score"] == 1.25
    assert "session = who" in done.stderr
