"""Writing files so that a failure leaves nothing half written, and no input is lost."""

import csv
import io
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from bicpick.core.errors import BicpickError

FilePath = str | os.PathLike[str]

# Spreadsheets skip leading blanks before they look for one of these signs.
_FORMULA = re.compile(r"[\s\x00]*[-+=@\uff0b\uff0d\uff1d\uff20]")
_SIGNED_NUMBER = re.compile(
    r"\s*[-+](?:[$€£]?[\d.,'\s\u066b\u066c]{0,400}(?:(?<=[\d.])e[-+]?\d+)?[%€]?|inf(?:inity)?)\s*", re.I
)
_PLAIN_ROW = re.compile(r"(?:(?:-?[0-9][0-9.,]*+|[A-Za-z][^\x00]*+)?\x00)*+")
_NOT_WRITTEN = (".gz", ".parquet", ".xls", ".xlsx")


@contextmanager
def atomic(path: FilePath, *, is_trial: bool = False) -> Iterator[Path]:
    """Yields a scratch file beside `path`, which replaces it only if the block succeeds and is no trial."""
    with _scratch_beside(path) as (target, scratch):
        if target.exists() and not target.is_file():
            raise OSError(0, "It is a folder" if target.is_dir() else "It is not a regular file")
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(0, "It is read-only")
        if not target.parent.is_dir():
            raise OSError(0, "Its folder does not exist")
        yield scratch
        if not is_trial:
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)


@contextmanager
def atomic_folder(path: FilePath, *, is_trial: bool = False) -> Iterator[Path]:
    """Yields a scratch folder that becomes `path` if the block succeeds. A folder with files is never replaced."""
    with _scratch_beside(path) as (target, scratch):
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise OSError(0, "It exists, and many files need a new or empty folder")
        scratch.mkdir()
        yield scratch
        if not is_trial:
            for leftover in scratch.glob(".*.part"):  # Of a worker that died.
                leftover.unlink()
            if target.exists():
                target.rmdir()
            scratch.rename(target)


@contextmanager
def _scratch_beside(path: FilePath) -> Iterator[tuple[Path, Path]]:
    """The real path, and an unused one beside it. Whatever is left at the second is removed."""
    target = Path(os.path.realpath(path))
    scratch = target.parent / f".{secrets.token_hex(6)}.part"
    try:
        yield target, scratch
    except OSError as error:
        raise BicpickError(f"Cannot write '{path}': {error.strerror or error}. Choose another place.") from error
    finally:
        with suppress(OSError):
            if scratch.is_dir():  # Moved first, so that workers that are still busy cannot add to it.
                shutil.rmtree(scratch.rename(scratch.with_suffix(".gone")))
            else:
                scratch.unlink()


def check_outputs(outputs: Mapping[str, Path], *sources: Path | int) -> None:
    """Refuse outputs, given by option name, that are unwritable, a source file or descriptor, or each other."""
    claimed: dict[object, str] = dict.fromkeys(map(_identity, sources), "the input file")
    for option, path in outputs.items():
        if owner := claimed.get(_identity(path)):
            raise BicpickError(f"{option} would overwrite {owner}, '{path}'. Choose another name.")
        if path.suffix.lower() in _NOT_WRITTEN:
            raise BicpickError(f"{option} does not write {path.suffix} files. Choose a format that --help names.")
        claimed[_identity(path)] = f"the output of {option}"
        with atomic(path, is_trial=True) as scratch:
            scratch.touch()


def _identity(file: Path | int) -> object:
    """Equal for every link to a file and every spelling of its path."""
    try:
        status = os.fstat(file) if isinstance(file, int) else file.stat()
    except OSError:
        return file if isinstance(file, int) else os.path.normcase(os.path.realpath(file))
    return status.st_dev, status.st_ino


def inert(cell: str) -> str:
    """`cell`, behind an apostrophe if a spreadsheet would run it. Signed numbers stay numbers."""
    return f"'{cell}" if _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell) else cell


def _inert_row(row: Sequence[str]) -> Sequence[str]:
    """One search clears most rows, which is several times quicker than one for each cell."""
    return row if _PLAIN_ROW.fullmatch("\x00".join(row) + "\x00") else list(map(inert, row))


def csv_text(rows: Iterable[Sequence[str]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert_row, rows))
    return text.getvalue()


def write_csv(path: FilePath, rows: Iterable[Sequence[str]], separator: str = ",") -> None:
    """Write rows of text atomically, as UTF-8, with no cell that a spreadsheet would run."""
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", errors="replace", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(map(_inert_row, rows))


def write_text(path: FilePath | None, text: str) -> str:
    """Write `text` atomically as UTF-8, if there is a `path`, and return it."""
    if path is not None:
        with atomic(path) as scratch:
            scratch.write_text(text, encoding="utf-8", errors="replace", newline="")
    return text
