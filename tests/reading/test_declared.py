"""Files and tables that declare their types: Parquet, SPSS, Stata, Polars and Arrow."""

import datetime
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from bicpick import BicpickError
from bicpick.data.files import ReadOptions
from bicpick.data.files.folder import read_folder
from bicpick.data.frames import as_frame, is_number_column
from tests.reading.samples import CLEAN, DAYS, codes

SIZES = ["small", "medium", "large"]
DECLARED = CLEAN.assign(
    region=["EU", "NA", "-", None] * 6,
    code=pd.Categorical([10, 2, 1] * 8),
    grade=pd.Categorical([10, 2, None] * 8, ordered=True),
    size=pd.Categorical(["large", "small", "medium"] * 8, SIZES, ordered=True),
    day=DAYS.where(np.arange(24) > 0),
    date=DAYS.date,
    zoned=DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo"),
    hour=datetime.time(12, 30),
)


def parquet(table):
    file = io.BytesIO()
    table.write_parquet(file) if isinstance(table, pl.DataFrame) else pq.write_table(table, file)
    return file.getvalue()


def folder(tmp_path, *frames, **flags):
    names = [str(tmp_path / f"{number}.parquet") for number in range(len(frames))]
    for frame, name in zip(frames, names, strict=True):
        frame.to_parquet(name)
    return read_folder(names, ReadOptions(**flags))


@pytest.fixture(params=["file", "folder"])
def through_parquet(request, read, tmp_path):
    def read_back(frame, **flags):
        if request.param == "file":
            return read(frame.to_parquet(row_group_size=5), **flags).frame
        return folder(tmp_path, frame[:2], frame[2:], **flags).frame.compute().reset_index(drop=True)

    return read_back


def test_parquet_declares_gaps_categories_and_dates(through_parquet):
    frame = through_parquet(DECLARED)
    assert frame.region.fillna("gap").tolist()[:4] == ["EU", "NA", "-", "gap"]
    assert frame.code.tolist()[:3] == ["10", "2", "1"] and not frame.code.cat.ordered
    assert list(frame.grade.cat.categories) == ["2", "10"] and frame.grade.cat.ordered and frame.grade.count() == 16
    assert frame["size"].cat.codes.tolist() == [2, 0, 1] * 8 and frame["size"].cat.ordered
    assert frame.day.tolist() == [pd.NaT, *DAYS[1:]]
    assert frame.date.tolist() == frame.zoned.tolist() == list(DAYS)
    assert frame.hour[0] == pd.Timedelta(hours=12.5)


@pytest.mark.parametrize(("unit", "word", "minute"), [("s", "seconds", 60), ("ns", "nanoseconds", 60e9)])
def test_durations_name_their_unit(read, unit, word, minute):
    table = read(parquet(pa.table({"wait": pa.array([datetime.timedelta(minutes=1)] * 3, pa.duration(unit))})))
    assert table.frame.wait.tolist() == [minute] * 3 and table.notes[0].message.endswith(f" of {word}.")


def waits(unit, *seconds):
    return pd.DataFrame({"wait": pd.to_timedelta(seconds, "s").as_unit(unit)})


def test_durations_are_numbers_in_a_file_and_in_a_folder(through_parquet):
    np.testing.assert_array_equal(through_parquet(waits("ms", 1, 2, np.nan, 4)).wait, [1e3, 2e3, np.nan, 4e3])
    assert through_parquet(waits("s", 1, 2, 3), text=("wait",)).wait.tolist() == ["1", "2", "3"]


def test_a_folder_has_one_unit_for_its_durations(tmp_path):
    table = folder(tmp_path, waits("s", 1, 2), waits("ms", 3))
    assert table.frame.wait.compute().tolist() == [1000, 2000, 3000]
    assert table.notes[0].message.endswith(" of milliseconds.")
    with pytest.raises(BicpickError, match=r"has no unit in '.*1\.parquet'"):
        folder(tmp_path, waits("s", 1, 2), pd.DataFrame({"wait": [3]}))


def test_flags_overrule_what_parquet_declares(through_parquet):
    frame = through_parquet(DECLARED, numbers=("code",), text=("date",), missing=("NA",))
    assert (frame.code.sum(), frame.date[0], frame.region.count()) == (104, "2031-05-04", 12)


@pytest.mark.parametrize("index", [["site"], ["site", "visits"]])
def test_the_index_of_pandas_is_no_variable_unless_named(through_parquet, index):
    indexed = CLEAN.set_index(index)
    assert list(through_parquet(indexed)) == list(indexed)
    assert through_parquet(indexed, text=("site",)).site.tolist() == CLEAN.site.tolist()


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx", ""])
def test_a_formula_gets_the_index_or_the_dates_that_it_names(run_cli, tmp_path, name):
    day, site = np.arange(40) % 2, np.arange(40) // 20
    cost = 9 * day + 5 * site + np.random.default_rng(0).normal(size=40)
    frame = pd.DataFrame({"day": DAYS[day], "site": np.array(["a", "b"])[site], "cost": cost})
    frame.to_excel(tmp_path / name, index=False) if "xlsx" in name else frame.set_index("site").to_parquet(
        tmp_path / "a.parquet"
    )
    assert run_cli("regression", tmp_path / name, "cost ~ day + site", "--json").json["best"]["name"] == "day + site"


def test_files_that_disagree_on_an_order_have_none(tmp_path):
    other = DECLARED.assign(size=DECLARED["size"].cat.reorder_categories(SIZES[::-1]))
    table = folder(tmp_path, DECLARED, other)
    assert codes(table) == ["order_ignored"] and not table.frame["size"].dtype.ordered


def test_an_enum_of_polars_keeps_its_order(read):
    table = pl.DataFrame({"size": pl.Series(["large", "small", None], dtype=pl.Enum(SIZES))})
    for frame in (as_frame(table), as_frame(pa.table(DECLARED[:2].reindex([0, 1, 2]))), read(parquet(table)).frame):
        assert frame["size"].cat.codes.tolist() == [2, 0, -1] and frame["size"].cat.ordered


def test_names_that_differ_in_case_or_not_at_all(read):
    table = pa.table([[1], [2], [3]], names=["t", "T", "t"])
    assert read(parquet(table)).frame.iloc[0].to_dict() == {"t": 1, "T": 2, "t_2": 3}
    for repeated in (table, table.to_batches()[0]):
        with pytest.raises(BicpickError, match="More than one column is called 't'"):
            as_frame(repeated)


def test_nested_and_rare_types_spoil_no_other_column(read):
    table = pl.DataFrame({"u": [1.5, 2.5], "v": [3, 4]}).with_columns(
        struct=pl.struct("u", "v"),
        list=pl.concat_list("u", "v"),
        array=pl.concat_list("u", "v").list.to_array(2),
        raw=b"\xff",
        exact=pl.lit(Decimal("1.25")),
    )
    huge = table.with_columns(huge=pl.col("v").cast(pl.Int128))
    for frame in (as_frame(huge), as_frame(table.to_arrow()), read(parquet(table)).frame, read(parquet(huge)).frame):
        assert [name for name in table.columns if is_number_column(frame[name])] == ["u", "v", "exact"]
    assert as_frame(huge).huge.tolist() == [3, 4]


SURVEY = pd.DataFrame(
    {
        "age": [31, 45, 99, 27],
        "size": [3, 1, 2, 9],
        "vote": [2, 1, 1, 3],
        "trust": [1, 4, 7, 2],
        "region": ["EU", "NA", "", "Zürich"],
        "day": DAYS.date[:4],
    }
)
LABELS = {
    "age": {99: "refused"},
    "size": {**dict(enumerate(SIZES, 1)), 9: "refused"},
    "vote": {1: "yes", 2: "other", 3: "other"},
    "trust": {1: "none", 7: "full"},
}


@pytest.fixture(params=["sav", "zsav", "dta 15", "dta 12"])
def survey(request, tmp_path):
    path = str(tmp_path / "survey")
    if request.param.endswith("sav"):
        flags = {
            "missing_ranges": {"age": [{"lo": 98, "hi": 99}], "size": [9]},
            "variable_measure": {"size": "ordinal"},
        }
        pyreadstat.write_sav(SURVEY, path, variable_value_labels=LABELS, compress=request.param == "zsav", **flags)
    else:
        frame = SURVEY.assign(age=[31, 45, "a", 27], size=[3, 1, 2, "b"]).replace("Zürich", "Bern")
        flags = {"missing_user_values": {"age": ["a"], "size": ["b"]}, "version": int(request.param[-2:])}
        pyreadstat.write_dta(frame, path, variable_value_labels=LABELS, **flags)
    return (tmp_path / "survey").read_bytes()


def test_value_labels_and_declared_missing_values(read, survey):
    table = read(survey)
    frame = table.frame
    np.testing.assert_array_equal(frame.age, [31, 45, np.nan, 27])
    assert list(frame["size"].cat.categories) == SIZES and frame["size"].cat.codes.tolist() == [2, 0, 1, -1]
    assert frame["size"].cat.ordered == survey.startswith(b"$FL") and not frame.vote.cat.ordered
    assert list(frame.vote.cat.categories) == ["yes", "other (2)", "other (3)"]
    assert frame.trust.tolist() == [1, 4, 7, 2] and "'trust' (1 is 'none'" in table.notes[1].message
    assert frame.region.fillna("gap").tolist()[:3] == ["EU", "NA", "gap"]
    assert frame.day.tolist() == list(DAYS[:4])
    assert codes(table) == ["value_labels", "value_labels_ignored"]


def test_flags_overrule_value_labels(read, survey):
    frame = read(survey, numbers=("vote",), text=("trust", "age"), missing=("4",)).frame
    assert frame.vote.tolist() == [2, 1, 1, 3]
    assert list(frame.trust.cat.categories) == ["none", "2", "full"]
    assert frame.age.dropna().tolist() == ["31", "45", "27"]


def test_a_survey_that_was_cut_short_is_refused(read, survey):
    for size in (100, len(survey) // 2):
        with pytest.raises(BicpickError, match="Cannot read the (SPSS|Stata) file"):
            read(survey[:size])
