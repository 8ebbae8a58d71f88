"""A folder or a pattern as a list of files, and where output may go beside them."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, quoted
from bicpick.core.writing import atomic_folder, check_outputs

_TABLE = re.compile(r"[^.]*|.*\.(?:parquet|parq|pq|(?:csv|tsv|tab|txt|dat)(?:\.(?:gz|bz2|xz))?)", re.IGNORECASE)
_WILDCARD = re.compile(r"[*?[]")
_NOT_DATA = (".", "_")  # Such as .crc files and _SUCCESS.


@dataclass(frozen=True)
class Folder:
    """The `files` that `name` stands for, in natural order, and the `roots` that were searched for them."""

    name: str
    files: tuple[str, ...]
    roots: tuple[str, ...]
    notes: tuple[Note, ...]

    def check_outputs(self, outputs: Mapping[str, Path], folder_option: str) -> None:
        """Refuse outputs that are unwritable, each other, an input, or that a second run would take for input."""
        for option, path in outputs.items():
            if self._would_read(path / f"part-0{Path(self.files[0]).suffix}" if option == folder_option else path):
                raise BicpickError(f"{option} would write into the input, '{self.name}'. Choose a place outside it.")
        files = {option: path for option, path in outputs.items() if option != folder_option}
        check_outputs(files, *map(Path, self.files))
        if (folder := outputs.get(folder_option)) is not None:
            for option, path in files.items():
                if path.resolve().is_relative_to(folder.resolve()):
                    raise BicpickError(f"{option} would write into the folder of {folder_option}. Choose another name.")
            with atomic_folder(folder, is_trial=True):
                pass

    def _would_read(self, path: Path) -> bool:
        real, pattern = path.resolve(), os.path.realpath(self.name)
        is_match = fnmatch(str(real), pattern.replace("**/", "*")) if "**" in pattern else real.match(pattern)
        return is_match or any(real.is_relative_to(Path(root).resolve()) for root in self.roots)


def is_folder(name: str) -> bool:
    """Whether it is a folder, or a pattern that is not itself the name of a file."""
    if name == "-":
        return False
    return os.path.isdir(name) or (not os.path.lexists(name) and bool(_WILDCARD.search(name)))  # noqa: PTH112


def find_files(name: str) -> Folder:
    matches = [name] if Path(name).is_dir() else glob.glob(name, recursive=True)  # noqa: PTH207
    if matches != [name]:
        fixed = len(Path(_WILDCARD.split(name)[0] + "x").parts) - 1
        matches = [path for path in matches if not any(p.startswith(_NOT_DATA) for p in Path(path).parts[fixed:])]
    roots = [path for path in matches if Path(path).is_dir()]
    inside = {path for root in roots for path in _files_under(root)}
    others = {path for path in inside if not _TABLE.fullmatch(Path(path).name)}
    found = sorted((inside - others) | (set(matches) - set(roots)), key=_natural)
    # A file that two links lead to must not count twice.
    files = tuple({os.path.realpath(path): path for path in found}.values())
    if not files:
        raise BicpickError(f"Found no Parquet or CSV files at '{name}'. Give a table, a local folder or a pattern.")
    notes = []
    if others:
        message = f"Passed over {quoted(sorted(others), most=3)}. To read such files, name them with a pattern."
        notes.append(Note("files_skipped", message))
    if keys := sorted({part.partition("=")[0] for path in files for part in Path(path).parent.parts if "=" in part}):
        message = f"Folder names are not read as columns, so {quoted(keys)} can be used only if the files hold it too."
        notes.append(Note("folder_names_ignored", message))
    return Folder(name, files, tuple(roots), tuple(notes))


def _files_under(root: str) -> Iterator[str]:
    for entry in Path(root).iterdir():
        if not entry.name.startswith(_NOT_DATA):
            yield from _files_under(str(entry)) if entry.is_dir() else [str(entry)]


def _natural(path: str) -> list[str | int]:
    """Puts part-2 before part-10."""
    return [int(piece) if place % 2 else piece for place, piece in enumerate(re.split(r"([0-9]+)", path))]
