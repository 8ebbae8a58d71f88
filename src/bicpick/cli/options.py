"""The arguments and options that every command has."""

from pathlib import Path
from typing import Annotated

import typer

Output = Annotated[Path, "output"]

File = Annotated[
    str,
    typer.Argument(
        metavar="FILE",
        help="CSV, TSV or a whitespace table (also gzipped), Excel or Parquet; - for standard input.",
        show_default=False,
    ),
]
Files = Annotated[
    str,
    typer.Argument(
        metavar="FILE",
        help="CSV, TSV or a whitespace table (also gzipped), Excel or Parquet; - for standard input; "
        "or a folder or quoted pattern of Parquet or CSV files.",
        show_default=False,
    ),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="A Dask cluster to run on, such as tcp://HOST:8786.")
]

Json = Annotated[bool, typer.Option("--json", help="Print the whole result as JSON.")]
Plot = Annotated[Output | None, typer.Option(metavar="OUT.png", help="Save a figure: .png, .svg or .pdf.")]
PlotKind = Annotated[str, typer.Option(metavar="KIND", help="Which figure --plot saves.")]
Report = Annotated[Output | None, typer.Option(metavar="OUT.html", help="Save a self-contained report.")]
Table = Annotated[Output | None, typer.Option(metavar="OUT.csv", help="Save the table: .csv, .md or .tex.")]
Seed = Annotated[int, typer.Option(metavar="N", help="Seed for everything random.")]
Jobs = Annotated[int | None, typer.Option(metavar="N", help="Threads; all cores by default. Never changes the answer.")]

Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="The workbook's sheet, by name or from 1.")]
Separator = Annotated[
    str | None, typer.Option(metavar="CHAR", help="What separates cells: a character, tab, whitespace or none.")
]
Decimal = Annotated[str | None, typer.Option(metavar="MARK", help="The decimal mark: point or comma.")]
Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="The file's encoding, such as cp1250.")]
Skip = Annotated[int, typer.Option(metavar="N", help="Lines to pass over at the top.", show_default=False)]
Header = Annotated[
    bool | None,
    typer.Option("--header/--no-header", help="Whether the first row names the columns.", show_default=False),
]
Missing = Annotated[
    list[str] | None, typer.Option(metavar="WORD", help="One more spelling of a gap, such as -999. May be repeated.")
]
Text = Annotated[str | None, typer.Option(metavar="a,b", help="Columns to read as labels, though they hold numbers.")]
Numbers = Annotated[str | None, typer.Option(metavar="a,b", help="Columns to read as numbers, despite leading zeros.")]
