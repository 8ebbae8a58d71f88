import bz2
import datetime
import gzip
import io
import lzma
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from bicpick import BicpickError
from bicpick.data.files import read_table
from tests.reading.samples import CLEAN, DAYS, assert_same, codes, spelled


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


ROWS = [list(CLEAN), *map(list, CLEAN.itertuples(index=False))]


@pytest.mark.parametrize(
    ("encoding", "label"),
    [
        ("utf-8", "−1 € °"),
        ("utf-8", "👩‍🔬 ✅$<>"),
        ("utf-8-sig", "Zürich"),
        ("utf-16", "北京"),
        ("utf-32", "北京"),
        ("utf-16-le", "plain"),
        ("cp1252", "Zürich €"),
        ("cp1252", "São Tomé"),
        ("cp1252", "año"),
        ("cp1252", "Crème"),
        ("cp1251", "Москва"),
    ],
)
def test_encodings(read, encoding, label):
    expected = CLEAN.replace("hill", label)
    table = read(spelled(frame=expected).encode(encoding))
    assert_same(table, expected)
    assert codes(table) == ["encoding_assumed"] * encoding.startswith("cp")


@pytest.mark.parametrize(
    ("encoding", "label"), [("cp1250", "Łódź"), ("shift_jis", "東京"), ("latin-1", "é"), ("utf-8-sig", "é")]
)
def test_encoding_flag(read, encoding, label):
    expected = CLEAN.replace("hill", label)
    assert_same(read(spelled(frame=expected).encode(encoding), encoding=encoding), expected)


@pytest.mark.parametrize("library", [gzip, bz2, lzma])
def test_compressed(read, library):
    packed = library.compress(spelled("\t").encode())
    assert_same(read(packed))
    with pytest.raises(BicpickError, match="Cannot unpack"):
        read(packed[:-20])


@pytest.mark.parametrize("level", [1, 5])
def test_any_level_of_bzip2(read, level):
    assert_same(read(bz2.compress(spelled().encode(), level)))


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(spelled().encode()))))
    assert_same(read_table("-"))


def test_excel(read):
    content = workbook(
        Empty=[], Survey=[[], [None, "Field survey"], *([None, *row] for row in ROWS)], Other=[["a"], [1]]
    )
    table = read(content)
    assert_same(table)
    assert table.frame.index[0] == 4
    assert "'Survey'" in table.notes[0].message and "--sheet" in table.notes[0].message
    for sheet in ("other", "3"):
        assert read(content, sheet=sheet).frame.a.tolist() == [1]
    with pytest.raises(BicpickError, match="Did you mean 'Survey'"):
        read(content, sheet="Survy")
    with pytest.raises(BicpickError, match="empty"):
        read(content, sheet="Empty")


def test_excel_keeps_stored_numbers_beside_typed_ones(read):
    day = datetime.date(2031, 5, 4)
    rows = [["stored", "typed", "day"], [1.655, "1,5", day], [2.125, "2,25", day], [31.375, "3,5", day]]
    assert read(workbook(Sheet=rows)).frame.iloc[0].tolist() == [1.655, 1.5, pd.Timestamp(day)]


@pytest.mark.parametrize("suffix", ["xls", "ods", "xlsb"])
def test_other_workbooks(suffix):
    table = read_table(str(Path(__file__).parent / "workbooks" / f"survey.{suffix}"))
    assert_same(table, CLEAN.assign(day=DAYS))


def test_stored_dates_and_times_are_not_labels(read):
    day, noon = datetime.datetime(9999, 12, 31, 6), datetime.time(12, 30)
    rows = [["Title"], ["x", "day", "hour", "typed", "mixed"], *([x, day, noon, "2031-05-04", day] for x in range(5))]
    content = workbook(Sheet=[[], *rows, [5, "NA", None, "2031-05-05", "never"]])
    frame = read(content).frame
    assert [dtype.kind for dtype in frame.dtypes] == list("iMmOO")
    assert frame.iloc[0, 1:3].tolist() == [day, pd.Timedelta(hours=12.5)]
    assert frame.iloc[-1, 1:3].isna().all()
    assert read(content, text=("day",)).frame.day.iloc[0] == "9999-12-31 06:00:00"


def test_a_merged_cell_belongs_to_every_row_that_it_spans(read):
    expected = CLEAN.sort_values("site", ignore_index=True).assign(visits=np.repeat([7, 9], 12))
    book = openpyxl.Workbook()
    sheet = book.active
    for row in [[], ["Survey"], list(CLEAN), [None, "(m)", "(EUR)"], *expected.to_numpy().tolist()]:
        sheet.append([None, *row])
    spans = [f"B{rows[0] + 5}:B{rows[-1] + 5}" for rows in expected.groupby("site").indices.values()]
    for span in ["B2:E2", "B3:B4", "E3:E4", "E5:E16", "E17:E40", *spans]:
        sheet.merge_cells(span)
    book.save(file := io.BytesIO())
    table = read(file.getvalue())
    assert_same(table, expected)
    assert codes(table) == ["cells_merged", "lines_skipped"]


def test_parquet_keeps_its_types(read):
    frame = CLEAN.assign(code=["1", "2"] * 12, small=np.float32(0.1), gaps=pd.array([1, None] * 12), flag=True)
    table = read(frame.set_axis(np.arange(24)[::-1] ** 2).to_parquet())
    assert_same(table, frame.astype({"small": float, "gaps": float}).assign(flag="true"))
    assert read(frame.to_parquet(), numbers=("code",)).frame.code.sum() == 36


def test_only_the_named_file_is_read(read):
    read(CLEAN.head(3).to_parquet(), "a1.parquet")
    assert_same(read(CLEAN.to_parquet(), "a[1].parquet"))
    read(spelled(frame=CLEAN.head(3)), "b1.csv")
    assert_same(read(spelled(), "b?.csv"))


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (CLEAN.to_parquet()[:200], {}, "Parquet file is damaged"),
        (CLEAN.head(0).to_parquet(), {}, "no rows"),
        (workbook(Sheet=ROWS)[:300], {}, "Cannot open the file as a workbook"),
        (spelled(), {"sheet": "1"}, "not a workbook"),
        (spelled(), {"encoding": "klingon"}, "Unknown encoding"),
        (spelled(), {"encoding": "hex"}, "encoding"),
        (b"x\n\xe9\n", {"encoding": "utf-8"}, "not text in utf-8"),
        (spelled(), {"separator": "::"}, "--separator must be"),
        (spelled(), {"decimal": "x"}, "--decimal must be"),
        (spelled(), {"skip": 99}, "no rows"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_refusals(read, content, flags, message):
    with pytest.raises(BicpickError, match=message):
        read(content, **flags)


def test_reading_imports_nothing_heavy(tmp_path):
    (tmp_path / "a.csv").write_text(spelled())
    CLEAN.to_parquet(tmp_path / "a.parquet")
    script = """
import sys
from bicpick.data.files import read_table
assert read_table("a.csv").frame.reset_index(drop=True).equals(read_table("a.parquet").frame)
assert not {"scipy", "numba", "matplotlib", "jinja2", "python_calamine", "pyreadstat"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
