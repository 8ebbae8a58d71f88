import csv
import io
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from bicpick import BicpickError
from tests.report.hostile import CONTROLS, CONTROLS_SPELLED, NAMES, hostile_comparison

RESULT = hostile_comparison()


def test_csv_has_every_model_at_full_precision_and_no_formula(tmp_path):
    text = RESULT.to_csv(tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_bytes() == text.encode()
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row["name"] for row in rows] == ["'" * name.startswith("=") + name for name in [*NAMES, CONTROLS, "failed"]]
    assert [float(row["log_likelihood"]) for row in rows[:-1]] == [fit.log_likelihood for fit in RESULT][:-1]
    assert float(rows[1]["posterior"]) == RESULT.rows[1].posterior
    assert rows[-1]["bic"] == ""


def test_markdown_renders_names_as_they_are():
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(RESULT.to_markdown())
    cells = [row[0] for row in ElementTree.fromstring(f"<div>{html}</div>").findall("table[1]/tbody/tr")]
    assert [cell.text for cell in cells] == [*NAMES, CONTROLS_SPELLED]
    assert not any(len(cell) for cell in cells)


def test_most_cuts_the_ranking():
    assert "and 8 more models" in RESULT.to_markdown(most=2)
    assert "and 8 more models" in RESULT.to_latex(most=2)
    with pytest.raises(BicpickError, match="most"):
        RESULT.to_latex(most=0)


def test_latex_escapes_names():
    text = RESULT.to_latex()
    assert (
        r"\$\textbackslash{}frac\{\$ \& 50\% \#1\_a \textasciicircum{} \textbackslash{}input\{x\} & $-$101.40" in text
    )
    assert "\n{[}a{]}" in text and "\n{*}" in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(tmp_path):
    if not subprocess.run(["kpsewhich", "booktabs.sty"], capture_output=True).stdout:
        pytest.skip("needs booktabs")
    RESULT.to_latex(tmp_path / "table.tex")
    document = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    command = ["pdflatex", "-halt-on-error", "-draftmode", document]
    done = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True)
    assert done.returncode == 0, done.stdout


def test_the_terminal_gets_no_control_character():
    text = RESULT.to_text()
    assert CONTROLS_SPELLED in text
    assert "مدل ۲\u200e " in text  # Or the row's numbers would run right to left too.


@pytest.mark.filterwarnings("error")
def test_figures_show_names_as_text(tmp_path):
    for name in ("a.png", "a.pdf", "a.svg", "again.svg"):
        RESULT.plot(tmp_path / name)
    texts = {element.text for element in ElementTree.parse(tmp_path / "a.svg").findall(".//{*}text")}
    assert {name for name in [*NAMES, CONTROLS_SPELLED] if len(name) <= 40} <= texts
    assert (tmp_path / "a.svg").read_bytes() == (tmp_path / "again.svg").read_bytes()
