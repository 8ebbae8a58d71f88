"""The documentation is true: its examples run, and its links lead somewhere."""

import doctest
import re
import shlex
import shutil
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SHELLS = ("", "bash", "console", "sh")
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "src").rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def commands_in(block):
    """The arguments of each line that starts with `bicpick`, up to any pipe or redirection."""
    prompt = r"\$ " if block.info == "console" else r"(?:\$ )?"
    for line in re.findall(rf"^{prompt}(?:\.venv/bin/)?bicpick (.*)", block.content.replace("\\\n", " "), re.MULTILINE):
        yield list(takewhile(lambda word: not re.match(r"2?>|[|&]", word), shlex.split(line, comments=True)))


def check_command(run_cli, arguments):
    """A command on a file that only the reader has must get as far as opening it, which checks its flags."""
    outcome = run_cli(*arguments)
    absent = re.search(r"Cannot read '(.*?)': No such file", outcome.err)
    is_readers_file = absent and not Path(absent[1]).is_relative_to("examples")
    assert outcome.code == 0 or is_readers_file, f"bicpick {shlex.join(arguments)}\n{outcome.err}"


@every_page
def test_examples_run(page, tmp_path, monkeypatch, run_cli):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in (token for token in tokens_of(page) if token.type == "fence"):
        if block.info == "python":
            # The empty lines make a traceback point at the page's own line.
            exec(compile("\n" * (block.map[0] + 1) + block.content, page, "exec"), namespace)
        elif block.info in SHELLS:
            for arguments in commands_in(block):
                check_command(run_cli, arguments)


def anchors_of(page):
    """As GitHub makes them from the headings."""
    tokens = tokens_of(page)
    headings = (tokens[place + 1] for place, token in enumerate(tokens) if token.type == "heading_open")
    texts = ("".join(part.content for part in heading.children) for heading in headings)
    return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in texts}


def leads_somewhere(page, link):
    target = page.parent / unquote(link.path) if link.path else page
    has_anchor = link.fragment and target.suffix == ".md"
    return target.exists() and (not has_anchor or unquote(link.fragment) in anchors_of(target))


@every_page
def test_relative_links_resolve(page):
    parts = (part for token in tokens_of(page) for part in token.children or ())
    links = [urlsplit(part.attrs[key]) for part in parts for key in ("href", "src") if key in part.attrs]
    assert [link.geturl() for link in links if not link.scheme and not leads_somewhere(page, link)] == []


@pytest.mark.parametrize("name", MODULES_WITH_EXAMPLES)
def test_docstring_examples(name):
    outcome = doctest.testmod(import_module(name), verbose=False)
    assert outcome.attempted and not outcome.failed
