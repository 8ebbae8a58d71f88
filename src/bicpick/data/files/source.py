"""From a file's name to its bytes, and from bytes to text."""

import codecs
import re
import sys
import zlib
from importlib import import_module
from pathlib import Path

from charset_normalizer import from_bytes

from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note

_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"BZh[1-9](?:1AY&SY|\x17rE8P)": "bz2", rb"\xfd7zXZ\x00": "lzma"}
_PROGRAMS = {rb"(?s)\$FL[23].{60}[\x00\x02\x03]": "SPSS", rb"<stata_dta>|[h-s][\x01\x02]\x01": "Stata"}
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
        if re.match(magic, data):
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


def program_of(data: bytes) -> str | None:
    """SPSS or Stata, if the file is theirs."""
    return next((program for magic, program in _PROGRAMS.items() if re.match(magic, data)), None)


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
            f"The file is not text in {encoding or 'a common encoding'}, nor Excel, Parquet, SPSS or Stata. "
            "Name its encoding with --encoding, or save it as CSV."
        )
    message = f"Read the text as {match.encoding}. If names look wrong, pass --encoding."
    notes = [] if encoding or match.encoding.startswith("utf") else [Note("encoding_assumed", message)]
    text = str(match).replace("\x00", "").removeprefix("\ufeff").removesuffix("\x1a")
    return text.replace("\r\n", "\n").replace("\r", "\n"), notes
