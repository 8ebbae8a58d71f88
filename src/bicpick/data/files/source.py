"""From a file's name to its bytes, and from bytes or a workbook to text."""

import codecs
import csv
import io
import sys
import zlib
from importlib import import_module
from pathlib import Path

from charset_normalizer import from_bytes

from bicpick.core.checks import unknown
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, quoted
from bicpick.data.files.numbers import spelling_of

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh91AY&SY": "bz2", b"\xfd7zXZ\x00": "lzma"}
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# A table has too little prose to tell more code pages apart.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "cp1251", "cp1256"]


def read_bytes(path: str) -> bytes:
    """The named file, or standard input for '-', unpacked if it is compressed."""
    if path == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise BicpickError("FILE is '-', but nothing is piped in. Name a file, or pipe a table into the command.")
    try:
        data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise BicpickError(f"Cannot read '{path}': {error.strerror}. Give the path of a table.") from error
    for magic, name in _COMPRESSIONS.items():
        if data.startswith(magic):
            library = import_module(name)
            try:
                return library.decompress(data)
            except (OSError, EOFError, ValueError, zlib.error, getattr(library, "LZMAError", OSError)) as error:
                raise BicpickError(f"Cannot unpack '{path}': {error}. Copy or compress it again.") from error
    return data


def is_parquet(data: bytes) -> bool:
    return data.startswith(b"PAR1\x15") or (data.startswith(b"PAR1") and data.endswith(b"PAR1"))


def is_workbook(data: bytes) -> bool:
    return data.startswith(_WORKBOOKS)


def decoded(data: bytes, encoding: str | None) -> tuple[str, list[Note]]:
    """The text, with \\n for every line end."""
    try:
        candidates = _ENCODINGS if encoding is None else [codecs.lookup(encoding).name.removesuffix("-sig")]
    except LookupError as error:
        raise BicpickError(f"Unknown encoding '{encoding}'. Give one such as utf-8, cp1250 or cp932.") from error
    matches = from_bytes(data, cp_isolation=candidates, threshold=float("inf"), preemptive_behaviour=False)
    # Bytes that are valid Unicode are never anything else, however odd the text.
    match = min(matches, key=lambda match: not match.encoding.startswith("utf"), default=None)
    if match is None:
        raise BicpickError(
            f"The file is not text in {encoding or 'a common encoding'}, nor Excel or Parquet. "
            "Name its encoding with --encoding, or save it as CSV."
        )
    message = f"Read the text as {match.encoding}. If names look wrong, pass --encoding."
    notes = [] if encoding or match.encoding.startswith("utf") else [Note("encoding_assumed", message)]
    text = str(match).replace("\x00", "").removeprefix("\ufeff").removesuffix("\x1a")
    return text.replace("\r\n", "\n").replace("\r", "\n"), notes


def sheet_as_text(data: bytes, wanted: str | None) -> tuple[str, list[Note]]:
    """One sheet as tab-separated text with a line for each row, so that it is read like any other table."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        names = [sheet.name for sheet in sheets]
        shown = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        candidates = map(book.get_sheet_by_name, shown if wanted is None else [_sheet_named(wanted, names)])
        sheet = next((sheet for sheet in candidates if sheet.start is not None), None)
    except CalamineError as error:
        raise BicpickError(f"Cannot open the file as a workbook ({error}). Unzip it, or save it as .xlsx.") from error
    if sheet is None or sheet.start is None:
        raise BicpickError(f"The sheet is empty. Choose among {quoted(names, last='or')} with --sheet.")
    text = io.StringIO()
    text.write("\n" * sheet.start[0])
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(_cell_text, row) for row in sheet.to_python())
    others = [name for name in shown if name != sheet.name]
    message = f"Read the sheet '{sheet.name}'. To read {quoted(others, last='or')}, pass --sheet."
    return text.getvalue(), [Note("sheet_assumed", message)] if others and wanted is None else []


def _sheet_named(wanted: str, names: list[str]) -> str:
    by_position = {str(position): name for position, name in enumerate(names, 1)}
    known = by_position | {name.casefold(): name for name in names}
    if wanted.casefold() not in known:
        raise unknown("sheet", wanted, names)
    return known[wanted.casefold()]


def _cell_text(value: object) -> str:
    if not isinstance(value, float):
        return " ".join(str(value).replace("\x00", "").splitlines())
    text = repr(value).removesuffix(".0")
    # A stored 1.655 must never pass for 1655, whatever decimal commas the sheet has in cells of text.
    return text + "0" if text[-4:-3] == "." and spelling_of(text).is_ambiguous else text
