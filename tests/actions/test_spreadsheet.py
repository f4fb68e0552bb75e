import pytest

from willbuy.actions.spreadsheet import as_text


@pytest.mark.parametrize(
    "cell", ["=1+1", "+1", "-x", "@SUM(1)", "\t1", "007", "1" * 19, "1E5", "1-2", "MAR1", "TRUE"]
)
def test_a_cell_that_a_spreadsheet_would_run_or_rewrite_is_marked_as_text(cell):
    assert as_text(cell) == "'" + cell


@pytest.mark.parametrize("cell", ["", "42", "ann@shop.example", "550e8400-e29b", "mark", "1|2"])
def test_other_cells_are_left_as_they_are(cell):
    assert as_text(cell) == cell
