import pytest

from willbuy.demo.generate import generate


@pytest.mark.parametrize("split", ["time", pytest.param("random", marks=pytest.mark.soak)])
def test_compare_prints_a_row_for_each_recipe_and_stores_nothing(willbuy, tmp_path, split):
    generate(tmp_path / "shop", 5000, seed=1)
    recipes = ("--recipe", "paper-gbm", "--recipe", "default")
    output = willbuy("compare", "shop", "--split", split, *recipes).stdout
    rows = {line[:16].strip(): line[16:].split() for line in output.splitlines()[3:6]}
    assert set(rows) == {"simple rule", "default", "paper-gbm"}
    assert 0.6 < float(rows["default"][2]) < 0.95
    assert ("50,793" in output) == (split == "random") and "Unlike the paper" in output
    assert not (tmp_path / "home").exists()
