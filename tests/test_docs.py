"""The documentation is true: its examples run, and its links lead somewhere."""

import doctest
import re
from importlib import import_module
from urllib.parse import unquote, urlsplit

import pytest

from docs.scripts.refresh import PAGES, ROOT, TERMINAL_WIDTH, outputs_of, tokens_of

MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "src").rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def verdicts(output):
    """How each paragraph starts, up to any colon. Later digits may differ between processors."""
    return [re.split("[:\n]", paragraph)[0].split() for paragraph in output.strip("\n").split("\n\n")]


@every_page
@pytest.mark.long
def test_examples_run_and_reach_the_verdicts_shown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", TERMINAL_WIDTH)
    # Figures are still drawn and saved. Spacing their panels is slow, and the figures' own tests cover it.
    monkeypatch.setattr("matplotlib.layout_engine.ConstrainedLayoutEngine.execute", lambda *_: None)
    for block, output in outputs_of(page):
        assert verdicts(block.content) == verdicts(output), "Run docs/scripts/refresh.py, and check the prose."


@every_page
def test_no_example_escapes_by_its_language(page):
    assert {token.info for token in tokens_of(page) if token.type == "fence"} <= {"python", "sh", "text", "r"}


def test_the_readme_shows_the_demo():
    columns = re.search(r"--columns \S+", (ROOT / "Makefile").read_text(encoding="utf-8"))[0]
    assert columns in (ROOT / "README.md").read_text(encoding="utf-8").split("```")[1]


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    assert set(PAGES) - {index} <= {(index.parent / link.path).resolve() for link in links_of(index)}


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


def links_of(page):
    parts = (part for token in tokens_of(page) for part in token.children or ())
    links = (urlsplit(part.attrs[key]) for part in parts for key in ("href", "src") if key in part.attrs)
    return [link for link in links if not link.scheme]


@every_page
def test_relative_links_resolve(page):
    assert [link.geturl() for link in links_of(page) if not leads_somewhere(page, link)] == []


@pytest.mark.parametrize("name", MODULES_WITH_EXAMPLES)
def test_docstring_examples(name):
    outcome = doctest.testmod(import_module(name), verbose=False)
    assert outcome.attempted and not outcome.failed
