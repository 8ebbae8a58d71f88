import bz2
import datetime
import gzip
import io
import lzma
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest

from bicpick import BicpickError
from bicpick.data.files import read_table
from tests.reading.samples import CLEAN, assert_same, codes, spelled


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
    assert read(workbook(Sheet=rows)).frame.iloc[0].tolist() == [1.655, 1.5, "2031-05-04"]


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


def test_reading_needs_no_pyarrow_and_nothing_heavy(tmp_path):
    (tmp_path / "a.csv").write_text(spelled())
    CLEAN.to_parquet(tmp_path / "a.parquet")
    script = """
import sys
sys.modules["pyarrow"] = None
from bicpick.data.files import read_table
assert read_table("a.csv").frame.reset_index(drop=True).equals(read_table("a.parquet").frame)
assert not {"scipy", "numba", "matplotlib", "jinja2", "python_calamine"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
