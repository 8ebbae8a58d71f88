import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bicpick import BicpickError
from bicpick.data.files.numbers import SpelledColumn, spelling_of
from bicpick.data.frames import refuse_stray_words, stray_words
from tests.reading.samples import CLEAN, assert_same, codes, spelled


def marked(characters):
    """Numbers with thousands marks, in which each character stands for ',', '.' and the digits in turn."""
    table = str.maketrans(",.0123456789"[: len(characters)], characters)
    return lambda number: f"{number:,}".translate(table)


def column_of(read, cells, separator="\t", **flags):
    return read(
        "".join(f"{label}{separator}{cell}\n" for label, cell in [("g", "x"), *(("a", c) for c in cells)]), **flags
    )


@pytest.mark.parametrize(
    "number",
    [
        marked(","),
        marked(".,"),
        marked("\u00a0,"),
        marked("\u202f,"),
        marked(" ."),
        marked("'."),
        marked("٬٫۰۱۲۳۴۵۶۷۸۹"),
        marked("٬٫٠١٢٣٤٥٦٧٨٩"),
        marked("，．０１２３４５６７８９"),
        "{:.10E}".format,
        "{:+}".format,
        "  {:.2f} ".format,
        lambda number: str(number).replace("-", "−"),
        lambda number: f"({-number})" if number < 0 else str(number),
    ],
)
def test_spellings_of_numbers(read, number):
    assert_same(read(spelled(";", number)))


@given(st.lists(st.floats(allow_nan=False), min_size=1))
def test_doubles_are_exact(values):
    column = SpelledColumn(np.array([repr(value) for value in values], dtype=object))
    assert all("." in spelling.marks for spelling in column.spellings)
    assert column.values(".", np.ones(len(values), dtype=bool)).tolist() == values


@given(st.text("0123456789.,' -+eE$%()\t", max_size=8), st.sampled_from(".,"))
def test_whatever_passes_for_a_number_converts(cell, mark):
    is_number = np.array([mark in spelling_of(cell).marks])
    assert np.isnan(SpelledColumn(np.array([cell], dtype=object)).values(mark, is_number)) != is_number


@pytest.mark.parametrize("word", ["1_000", "0x10", "+-1", "1,2,3", "12,34.5", "1 2", "2024-01", "1.2.3", "e5", "5 kg"])
def test_lookalikes_are_words(word):
    assert spelling_of(word).is_word


@pytest.mark.parametrize("mark", [".", ","])
def test_a_long_table_is_read_exactly_and_to_its_end(read, mark):
    random = np.random.default_rng(0)
    n_rows = 6000
    frame = pd.DataFrame(
        {
            "exact": random.normal(size=n_rows) * 10.0 ** random.integers(-200, 200, n_rows),
            "late": [*range(n_rows - 1), 2.6],
            "whole": random.integers(-50, 50, n_rows),
            "gaps": [np.nan, *random.normal(size=n_rows - 2), np.inf],
            "stray": [*range(n_rows - 1), "1_0"],
            "code": [*map(str, range(1, n_rows)), "007"],
        }
    )
    text = frame.to_csv(index=False, sep=";").replace(".0;", ";").replace(".", mark)
    found = read(text).frame.reset_index(drop=True)
    pd.testing.assert_frame_equal(found.iloc[:, :4], frame.iloc[:, :4], check_exact=True)
    assert stray_words(found.stray).tolist() == [n_rows - 1]
    assert found.code.tolist() == frame.code.tolist()


def test_gaps_and_infinities(read):
    gaps = ["", "NA", "n/a", "NaN", "#N/A", "null", "None", ".", "-", "?"]
    values = column_of(read, ["1.5", "inf", "-Infinity", *gaps]).frame.x
    assert values.iloc[:3].tolist() == [1.5, math.inf, -math.inf]
    assert values.iloc[3:].isna().all()


def test_own_words_for_a_gap(read):
    values = column_of(read, ["1.5", "-999.0", "<LOD", "2"], missing=("-999", "<LOD")).frame.x
    assert values.isna().tolist() == [False, True, True, False]


def test_labels(read):
    table = column_of(read, [" none", "none ", "e\u0301", "\u00e9", "NA", "+", "-", "None."])
    assert table.frame.x.fillna("gap").tolist() == ["none", "none", "é", "é", "gap", "+", "-", "None."]
    assert codes(table) == ["similar_labels"]


@pytest.mark.parametrize("cells", [["007", "120", "033"], ["9007199254740993", "9007199254740992", "9007199254740995"]])
def test_identifiers_stay_as_written(read, cells):
    table = column_of(read, cells)
    assert table.frame.x.tolist() == cells
    assert codes(table) == ["identifier"]
    assert column_of(read, cells, numbers=("x",)).frame.x.tolist() == [float(cell) for cell in cells]


def test_text_flag_makes_labels(read):
    assert column_of(read, ["1", "2", "3+", "1"], text=("x",)).frame.x.tolist() == ["1", "2", "3+", "1"]
    with pytest.raises(BicpickError, match="Unknown column 'y'"):
        column_of(read, ["1"], text=("y",))


@pytest.mark.parametrize(
    ("cells", "values"), [(["$1,200.50", "-$3", "0"], [1200.5, -3, 0]), (["12,5 %", "3%"], [12.5, 3])]
)
def test_a_unit_is_dropped_with_a_note(read, cells, values):
    table = column_of(read, cells)
    assert table.frame.x.tolist() == values
    assert "unit_ignored" in codes(table)


def test_a_truly_ambiguous_mark_is_refused_until_the_flag_settles_it(read):
    cells = ["1,234", "22,345", "3,456"]
    with pytest.raises(BicpickError, match="'1,234' on line 2.*--decimal comma"):
        column_of(read, cells)
    assert column_of(read, cells, decimal="comma").frame.x.tolist() == [1.234, 22.345, 3.456]
    assert column_of(read, cells, decimal=".").frame.x.tolist() == [1234, 22345, 3456]
    assert column_of(read, [*cells, "0,456"]).frame.x.iloc[0] == 1.234


@pytest.mark.parametrize(
    ("separator", "cell", "value"), [(";", "1,234", 1.234), (";", "1.234", 1.234), (",", '"1,234"', 1234)]
)
def test_a_mark_taken_from_custom_is_a_warning(read, separator, cell, value):
    table = column_of(read, [cell] * 3, separator)
    assert table.frame.x.iloc[0] == value
    assert table.notes[0].doubt and "--decimal" in table.notes[0].message


@pytest.mark.parametrize(
    "text", ["x;y\n1,655;2,5\n1.72;3,5\n1,801;4,5\n", 'x,y\n1.655,2\n"1,72",3\n1.801,4\n'], ids=["comma", "point"]
)
def test_one_slip_does_not_multiply_a_column_by_a_thousand(read, text):
    column = read(text).frame.x
    assert (column.iloc[0], stray_words(column).tolist()) == (1.655, [1])


def test_thousands_on_thin_evidence_are_a_warning(read):
    table = column_of(read, ["1,655", "1.72", "1,801"], ";")
    assert [(note.code, note.doubt) for note in table.notes] == [("thousands_marks", True)]


def test_three_decimals_with_a_point_are_ordinary(read):
    table = column_of(read, ["1.234", "2.345", "3"], ",")
    assert table.frame.x.tolist() == [1.234, 2.345, 3]
    assert not table.notes


@pytest.mark.parametrize("word", ["about 3", "#DIV/0!", "1,5", "12%"])
def test_a_stray_word_is_reported_with_row_line_and_value(read, word):
    dirty = CLEAN.astype({"depth": object})
    dirty.loc[6, "depth"] = word
    table = read("Title\n" + spelled(";", frame=dirty))
    with pytest.raises(BicpickError) as refusal:
        refuse_stray_words(table.frame.depth)
    assert f"'depth' holds numbers but has '{word}' in row 7 (line 9 of the file)" in table.located(str(refusal.value))
    assert table.frame.cost.tolist() == CLEAN.cost.tolist()


@pytest.mark.parametrize(
    ("column", "places"),
    [
        (pd.Series([1.5, 2, "oops", None, 4]), [2]),
        (pd.Series(["1.5", "2", "oops", None, "4"]), [2]),
        (pd.Series(["1.5", "2", "oops", None, "4"], dtype="string"), [2]),
        (pd.Series([*map(str, range(20)), *["<LOD"] * 8]), list(range(20, 28))),
        (pd.Series(["1.5", "2", "oops", "4"], dtype="category"), []),
        (pd.Series(["1", "2", "3+"] * 10), []),
        (pd.Series(["01", "02", "03"]), []),
        (pd.Series(["a", "b", "3"]), []),
        (pd.Series([True, False, None]), []),
        (pd.Series([[1], [2]]), []),
        (pd.Series([None, None], dtype=object), []),
    ],
)
def test_stray_words_in_a_data_frame(column, places):
    assert stray_words(column).tolist() == places


@pytest.mark.parametrize("flag", ["{} p", "{}e", "{}*", "<{}", "{} (b)", "{} kg"])
@pytest.mark.parametrize(("every", "mark"), [(3, "."), (2, ","), (1, ".")])
def test_numbers_with_flags_are_quoted(read, flag, every, mark):
    cells = [f"{10 + i / 8:.2f}".replace(".", mark) for i in range(30)]
    cells[every - 1 :: every] = map(flag.format, cells[every - 1 :: every])
    column = read("\n".join(["x", *cells]), separator="none", header=True).frame.x
    assert stray_words(column).tolist() == list(range(every - 1, 30, every))


@pytest.mark.parametrize(
    "cells",
    [
        [f"{i}{'ab'[i % 2] * (i % 3 > 0)}" for i in range(100, 130)],
        [f"{i} May" for i in range(1, 31)],
        ["0.5 mg", "1 mg", "2.5 mg", "0"] * 8,
    ],
)
def test_names_and_doses_are_not_flagged_numbers(read, cells):
    assert not stray_words(column_of(read, cells, ";").frame.x).size


def test_na_may_be_north_america(read):
    cells = ["EU", "NA", "AS", ""]
    table = column_of(read, cells)
    assert table.frame.x.count() == 2 and "--text" in table.notes[0].message
    assert column_of(read, cells, text=("x",)).frame.x.dropna().tolist() == cells[:3]
    assert column_of(read, cells, text=("x",), missing=("NA",)).frame.x.count() == 2
    assert column_of(read, ["1", "NA", "2"], text=("x",)).frame.x.count() == 2
