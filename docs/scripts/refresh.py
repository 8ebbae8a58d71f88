"""Run the manual's examples, and rewrite the outputs and figures that it shows.

    python docs/scripts/refresh.py            # everything
    python docs/scripts/refresh.py PAGE ...   # some pages

A `text` block under the comment `<!-- output -->` holds what the example before it printed. With
`<!-- output: opening; Ranking -->` it holds only the first paragraph and those that start with `Ranking`.
A figure in docs/images is replaced by the file of the same name that an example saves.
"""

import io
import os
import re
import runpy
import shlex
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import cache
from itertools import groupby
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token
from PIL import Image

from bicpick import BicpickWarning
from bicpick.cli import main as bicpick

ROOT = Path(__file__).resolve().parents[2]
IMAGES = ROOT / "docs/images"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SIMULATIONS = {"evidence_error.py": "evidence-error.png", "which_criterion.py": "which-criterion.png"}
TERMINAL_WIDTH = "100"
OMITTED = "[...]"


@cache
def tokens_of(page: Path) -> list[Token]:
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def outputs_of(page: Path) -> Iterator[tuple[Token, str]]:
    """Run a page's examples in the current folder. Yields each block that shows output, with what it should hold."""
    shutil.copytree(ROOT / "examples", "examples")
    namespace, printed, marker = {"__name__": "__main__"}, "", None
    for token in tokens_of(page):
        if token.info == "python":
            with redirect_stdout(io.StringIO()) as out:
                # The empty lines make a traceback point at the page's own line.
                exec(compile("\n" * (token.map[0] + 1) + token.content, page, "exec"), namespace)
            printed = out.getvalue()
        elif token.info == "sh":
            commands = re.findall(r"^bicpick (.*)", token.content.replace("\\\n", " "), re.MULTILINE)
            printed = "\n".join(run_command(shlex.split(line, comments=True)) for line in commands)
        elif token.info == "text" and marker:
            yield token, excerpt(printed, marker[1].split("; ")) if marker[1] else printed.strip("\n")
        marker = re.fullmatch(r"<!-- output(?:: (.*))? -->\n", token.content)


def run_command(arguments: list[str]) -> str:
    """What it prints. One on a file that only the reader has must get as far as opening it, which checks its flags."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            bicpick(arguments)
        except SystemExit as ending:
            absent = re.search(r"Cannot read '(.*?)': No such file", err.getvalue())
            if ending.code and not (absent and not Path(absent[1]).is_relative_to("examples")):
                raise RuntimeError(f"bicpick {shlex.join(arguments)}\n{err.getvalue()}") from None
    return f"{out.getvalue()}\n{err.getvalue()}"


def excerpt(printed: str, titles: list[str]) -> str:
    first, *others = re.split(r"\n\n+", printed.strip("\n"))
    paragraphs = {"opening": first} | {paragraph: paragraph for paragraph in others}
    if absent := [title for title in titles if not any(start.startswith(title) for start in paragraphs)]:
        raise RuntimeError(f"No paragraph starts with {absent} in:\n{printed}")
    kept = (text if start.startswith(tuple(titles)) else OMITTED for start, text in paragraphs.items())
    return "\n\n".join(text for text, _ in groupby(kept))


def save_small(figure: Path) -> None:
    """Into docs/images, with a palette in place of true colour."""
    with Image.open(figure) as image:
        small = image.convert("RGB").quantize(128, Image.Quantize.FASTOCTREE)
    small.save(IMAGES / figure.name, optimize=True)


def refresh(page: Path) -> None:
    text = page.read_text(encoding="utf-8")
    lines = text.split("\n")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for block, output in reversed(list(outputs_of(page))):
            lines[block.map[0] + 1 : block.map[1] - 1] = [line.rstrip() for line in output.split("\n")]
        for figure in Path().glob("*.png"):
            if f"images/{figure.name})" in text:
                save_small(figure)
    page.write_text("\n".join(lines), encoding="utf-8")


def main() -> None:
    os.environ["COLUMNS"] = TERMINAL_WIDTH
    warnings.simplefilter("ignore", BicpickWarning)
    chosen = [Path(name).resolve() for name in sys.argv[1:]]
    for page in chosen or PAGES:
        print(page.relative_to(ROOT), flush=True)
        refresh(page)
    for script, figure in () if chosen else SIMULATIONS.items():
        runpy.run_path(str(Path(__file__).with_name(script)), run_name="__main__")
        save_small(IMAGES / figure)


if __name__ == "__main__":
    main()
