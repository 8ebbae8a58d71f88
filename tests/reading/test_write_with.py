import csv

import numpy as np
import pandas as pd
import pytest


def written(table, path, columns, separator=","):
    table.write_with(path, columns)
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter=separator))


def test_cells_are_kept_as_written(read, tmp_path):
    table = read(',zip,id,x,cluster\n0,007,12345678901234567890,1.50,a\n1,010,2,NA,"b,\nc"\n\n2,020,3,-1e3,d\n')
    assert written(table, tmp_path / "out.csv", {"cluster": [1, np.nan, 2], "p": [0.25, None, 1e-300]}) == [
        ["", "zip", "id", "x", "cluster", "cluster_2", "p"],
        ["0", "007", "12345678901234567890", "1.50", "a", "1", "0.25"],
        ["1", "010", "2", "NA", "b,\nc", "", ""],
        ["2", "020", "3", "-1e3", "d", "2", "1e-300"],
    ]


@pytest.mark.parametrize("labels", [pd.array([3, None]), np.ma.masked_equal([3, -1], -1), pd.Series([3, None], [9, 8])])
def test_kinds_of_missing_entry(read, tmp_path, labels):
    assert written(read("x\n1\n2\n"), tmp_path / "out.csv", {"c": labels}) == [["x", "c"], ["1", "3"], ["2", ""]]


def test_semicolons_and_decimal_commas_go_back_as_they_came(read, tmp_path):
    rows = written(read("a;b\n-1,5;x\n2,5;y\n"), tmp_path / "out.csv", {"p": [0.5, 0.25]}, ";")
    assert rows[1:] == [["-1,5", "x", "0,5"], ["2,5", "y", "0,25"]]


def test_no_text_becomes_a_formula(read, tmp_path):
    formulas = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "-1+cmd|x", "-1-1"]
    table = read("=name,x\n" + "".join(f"{formula},-{i}.5\n" for i, formula in enumerate(formulas)))
    header, *rows = written(table, tmp_path / "out.csv", {"note": formulas})
    assert header[0] == "'=name"
    assert rows == [[f"'{formula}", f"-{i}.5", f"'{formula}"] for i, formula in enumerate(formulas)]


def test_a_failure_leaves_the_old_file(read, tmp_path):
    table, out = read("x\n1\n2\n"), tmp_path / "out.csv"
    out.write_text("old")
    with pytest.raises(ValueError, match="2 entries"):
        table.write_with(out, {"c": [1]})
    assert out.read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"out.csv", "table.csv"}
