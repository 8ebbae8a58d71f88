import csv

import pytest

from bicpick import BicpickError
from tests.reading.samples import CLEAN, assert_same, codes, spelled

TEXT = spelled()
HEADER, *ROWS = TEXT.splitlines(keepends=True)
BODY = "".join(ROWS)
NUMBERS = CLEAN[["depth", "cost", "visits"]]
TOTAL = f"Total,{CLEAN.depth.sum():.2f},{CLEAN.cost.sum():.2f},{CLEAN.visits.sum()}\n"
IMPORT_IDS = ",".join(f'"{{""ImportId"":""QID{j}""}}"' for j in range(4)) + "\n"


def with_comma(number):
    return str(number).replace(".", ",")


UNREMARKABLE = {
    "commas": TEXT,
    "semicolons": spelled(";"),
    "decimal commas": spelled(";", with_comma),
    "tabs": spelled("\t"),
    "tabs and decimal commas": spelled("\t", with_comma),
    "pipes": spelled("|"),
    "one space": spelled(" "),
    "spaces and decimal commas": spelled(" ", with_comma),
    "aligned": CLEAN.to_string(index=False),
    "several tabs": spelled("\t\t"),
    "space after comma": spelled(", "),
    "all quoted": CLEAN.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "mixed line ends": TEXT.replace("\n", "\r\n", 5),
    "no last line end": TEXT.strip(),
    "empty rows": "\n" + HEADER + "\n" + ROWS[0] + "   \n" + "".join(ROWS[1:]) + ",,,\n\n",
    "trailing separator": TEXT.replace("\n", ",\n"),
    "trailing separator below the header": HEADER + BODY.replace("\n", ",\n"),
    "empty first column": "".join("," + line for line in [HEADER, *ROWS]),
    "sep line": "sep=;\n" + spelled(";"),
    "numpy header": "# " + spelled(" "),
    "numpy header with commas": "# " + TEXT,
}
WITH_EXTRAS = {
    "title": "Field survey 2031\n" + TEXT,
    "padded title": "Field survey,,,\n,,,\n" + TEXT,
    "title with commas": "Survey of hills, shores, marshes, and more, 2031\n" + TEXT,
    "title over spaces": "Field survey 2031\n" + spelled(" "),
    "metadata": "Year,2031\nAuthor,Kim\n\n" + TEXT,
    "many comments": "# a remark, at length\n" * 80 + TEXT,
    "group names": ",Size,Use,Use\n" + TEXT,
    "full group names": "Place,Place,Use,Use\n" + TEXT,
    "units": HEADER + ",m,EUR,per day\n" + BODY,
    "survey export": HEADER + "Where?,How deep?,How dear?,How often?\n" + IMPORT_IDS + BODY,
    "descriptions and units": HEADER + "Place,Depth,Cost,Visits\n,m,EUR,per day\n,[L],,\n" + BODY,
    "footnote": TEXT + "Source: the field book\n",
    "footnote under spaces": spelled(" ") + "Source: the old field book\n",
    "text after a gap": TEXT + "\nCollected by Kim\n",
    "total": TEXT + TOTAL,
    "code fence": f"```csv\n{TEXT}```\n",
    "markdown": "".join(f"| {line.strip().replace(',', ' | ')} |\n" for line in [HEADER, "---,---,---,---", *ROWS]),
}


@pytest.mark.parametrize("name", UNREMARKABLE)
def test_a_layout_changes_nothing(read, name):
    table = read(UNREMARKABLE[name])
    assert_same(table)
    assert not table.notes


@pytest.mark.parametrize("name", WITH_EXTRAS)
def test_lines_around_the_table_are_skipped_and_named(read, name):
    table = read(WITH_EXTRAS[name])
    assert_same(table)
    assert codes(table) == ["lines_skipped"]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.to_csv(),
        CLEAN.rename_axis("Unnamed: 0").to_csv(),
        CLEAN.set_axis([f"car {i}" for i in range(24)]).to_csv(),
        CLEAN.set_axis([*range(12), *range(12)]).to_csv(),
        CLEAN.to_csv(sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC),
        CLEAN.to_csv(sep="\t", index_label=False),
        CLEAN.to_string(),
    ],
    ids=["pandas", "saved twice", "row names", "concatenated", "write.table", "write.table with tabs", "printed"],
)
def test_exported_row_labels_are_left_out(read, text):
    table = read(text)
    assert_same(table)
    assert codes(table) == ["row_labels"]


def test_an_unnamed_column_of_measurements_is_kept(read):
    assert list(read(NUMBERS.set_index("depth").rename_axis(None).to_csv()).frame) == ["x1", "cost", "visits"]


@pytest.mark.parametrize(("separator", "number"), [(",", str), (";", with_comma), (" ", with_comma), ("\t", str)])
@pytest.mark.parametrize("title", ["", "Survey\n"])
def test_no_header_loses_no_row(read, separator, number, title):
    table = read(title + spelled(separator, number, NUMBERS, header=False))
    assert_same(table, NUMBERS.set_axis(["x1", "x2", "x3"], axis=1))
    assert "no_header" in codes(table)


@pytest.mark.parametrize("number", [str, with_comma, "{:,}".format, lambda value: f"{value:,}".replace(",", " ")])
@pytest.mark.parametrize("title", ["", "Field survey\n"])
def test_one_column(read, number, title):
    assert_same(read(title + spelled(number=number, frame=CLEAN[["cost"]])), CLEAN[["cost"]])


def test_pairs_that_may_be_decimals_name_the_flag(read):
    text = "1,72\n1,46\n2,81\n3,5\n"
    table = read(text)
    assert table.frame.shape == (4, 2)
    assert any(note.doubt and "--separator none" in note.message for note in table.notes)
    assert read(text, separator="none").frame.x1.tolist() == [1.72, 1.46, 2.81, 3.5]


@pytest.mark.parametrize("names", [["0", "1", "2"], ["2019", "2020", "2023"], ["400", "410", "420"]])
def test_numbers_as_names_are_taken_with_a_warning(read, names):
    text = NUMBERS.set_axis(names, axis=1).to_csv(index=False)
    table = read(text)
    assert list(table.frame) == names
    assert table.notes[0].doubt and "--no-header" in table.notes[0].message
    assert len(read(text, header=False).frame) == 25


def test_flags_settle_the_header(read):
    assert list(read("7,3\n1,2\n4,9\n", header=True, separator=",").frame) == ["7", "3"]
    table = read('An "odd title\n1,2,3,4\n' + TEXT, skip=2)
    assert_same(table)
    assert table.frame.index[0] == 4


def test_a_stray_word_in_the_first_row_is_not_a_header(read):
    table = read("site,depth\nhill,oops\nshore,1.5\nhill,2.5\nhill,3\n")
    assert table.frame.depth.tolist() == ["oops", 1.5, 2.5, 3]


def test_the_index_holds_lines_of_the_file(read):
    table = read('Title\n\nsite,depth\n"two\n\nlines",1\n\nshore,2\n \nhill,3\n')
    assert table.frame.index.tolist() == [4, 8, 10]
    assert table.frame.site.iloc[0] == "two\n\nlines"


def test_hashes_and_apostrophes_are_data(read):
    table = read("id,x\n#1,1.5\n'tis,2.5\n#3,3.5\no'clock,4.5\n#5,5.5\n")
    assert table.frame.id.tolist() == ["#1", "'tis", "#3", "o'clock", "#5"]


def test_gaps_between_single_spaces(read):
    gappy = CLEAN.assign(depth=CLEAN.depth.where(CLEAN.index != 15))
    assert_same(read(gappy.to_csv(sep=" ", index=False)), gappy)


def test_gaps_between_tabs(read):
    assert read("a\tb\tc\n1\t\t3\n4\t5\t\n").frame.fillna(0).to_numpy().tolist() == [[1, 0, 3], [4, 5, 0]]


@pytest.mark.parametrize("columns", [["depth"], ["depth", "cost"]])
def test_a_row_with_nothing_recorded_keeps_its_place(read, columns):
    gappy = CLEAN[columns].drop([0, 9]).reindex(CLEAN.index)
    assert_same(read(gappy.to_csv(index=False)), gappy)


def test_empty_lines_in_one_column_are_counted(read):
    assert read("x\n1\n\n\n2\n\n").notes[0].message == "Passed over 2 empty lines among the values."


def test_one_column_from_write_table(read):
    assert_same(read(CLEAN[["depth"]].to_csv(sep=" ", index_label=False)), CLEAN[["depth"]])


def test_counts_that_happen_to_rise_are_data(read):
    assert len(read("1,2,3\n4,9,6\n7,8,10\n5,5,2\n").frame) == 4


def test_a_short_row_has_gaps(read):
    assert read(TEXT + "hill,1.5\n").frame.iloc[-1].isna().tolist() == [False, False, True, True]


def test_repeated_names_keep_both_columns(read):
    table = read("a,a,a_2\n1.5,2,3\n4,5,6\n")
    assert list(table.frame) == ["a", "a_3", "a_2"]
    assert codes(table) == ["columns_renamed"]


@pytest.mark.parametrize("last", [TOTAL.replace("Total", ""), "Total,1,2,3\n"])
def test_a_doubtful_total_is_kept_with_a_warning(read, last):
    table = read(TEXT + last)
    assert len(table.frame) == 25
    assert [(note.code, note.doubt) for note in table.notes] == [("summary_row", True)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT + "hill,1,5,2000.5,300\n", "Line 26 has more cells"),
        (HEADER + "hill,1,5,2000.5,300\n" + BODY, "Line 2 has more cells"),
        (TEXT + BODY * 20 + "hill,1,5,2,000,5,300\n", "Line 506 has more cells"),
        (TEXT.replace("\n", ",\n") + "hill,1,5,2000.5,300,\n", "Line 26 has more cells"),
        (HEADER + ROWS[0] + '"' + BODY, "Line 3 has a quote"),
        (TEXT + '"a"b,1,2,3\n', "Line 26 has a quote"),
        (CLEAN.to_string(index=False) + "\nhill    2000.5   300\n", "Line 26 has fewer"),
        ("", "no rows"),
        (" \n,,\n", "no rows"),
        (HEADER, "no rows"),
        ('{"a": [1, 2]}', "not a table"),
        (bytes(range(256)) * 4, "not (a table|text)"),
        ("1," * 20_000, "limit is 10,000"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "bytes",
)
def test_refusals_name_the_cause(read, text, message):
    with pytest.raises(BicpickError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("message", "located"),
    [
        ("in row 1.", "in row 1 (line 3 of the file)."),
        ("row 24 has", "row 24 (line 27 of the file) has"),
        ("row 24 (line 27 of the file)", "row 24 (line 27 of the file)"),
        ("3 rows in row 99", "3 rows in row 99"),
    ],
)
def test_rows_are_located_in_the_file(read, message, located):
    assert read("Title\n" + HEADER + ROWS[0] + "\n" + "".join(ROWS[1:])).located(message) == located


def test_a_survey_export_of_nothing_but_words(read):
    table = read("Q1,Q2,Q3,Q4\nWho?,What?,Where?,When?\n" + IMPORT_IDS + "Agree,No,Yes,Often\nAgree,Yes,No,Never\n" * 9)
    assert (list(table.frame), len(table.frame)) == (["Q1", "Q2", "Q3", "Q4"], 18)


def test_rows_of_one_code_below_the_units_are_data(read):
    assert len(read(HEADER + ",m,EUR,per day\n" + "hill,<LOD,<LOD,<LOD\n" * 2 + BODY).frame) == 26
