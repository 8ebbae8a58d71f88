import html
import json
import os
import re
import shutil
import subprocess

import pytest

import bicpick
from tests.report.hostile import CONTROLS_SPELLED, NAMES, hostile_comparison

# The report allows no script, so a page around it does the measuring.
FRAMES = """<!DOCTYPE html><meta charset="utf-8"><pre id="out"></pre>
<iframe width="1200" height="800" srcdoc="REPORT"></iframe><iframe width="340" height="800" srcdoc="REPORT"></iframe>
<script>
onload = () => out.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument, root = page.documentElement;
  return {
    title: page.title,
    overflow: root.scrollWidth - root.clientWidth,
    names: [...page.querySelectorAll("td:first-child")].map(cell => cell.textContent.replaceAll("\\u200e", "")),
    images: [...page.images].map(image => image.naturalWidth),
    scripts: page.scripts.length,
    requests: frame.contentWindow.performance.getEntriesByType("resource").length,
  };
}));
</script>"""


@pytest.fixture(scope="module")
def page():
    return hostile_comparison().to_html()


def test_the_page_has_every_part(page):
    result, text = hostile_comparison(), html.unescape(page)
    for part in (result.answer(), result.certainty(), result.data_used(), result.method(), *map(str, result.notes)):
        assert part in text
    assert f"bicpick {bicpick.__version__} on Python" in text
    assert "seed was 41" in text
    assert "failed: no likelihood" in text


def test_the_page_refers_to_nothing_outside(page):
    addresses = re.findall(r'<[^>]*\b(?:src|href)="([^"]*)', page)
    assert addresses and all(address.startswith("data:") for address in addresses)
    assert "<script" not in page and "url(" not in page


def test_saving_gives_the_same_page(page, tmp_path):
    assert hostile_comparison().to_html(tmp_path / "a.html") == page == (tmp_path / "a.html").read_text("utf-8")


def test_weights_of_aic_are_not_called_probabilities():
    page = bicpick.Comparison(hostile_comparison(), criterion="aic").to_html()
    assert "is not a posterior probability" in page and "Kass" not in page


def test_in_a_browser_wide_and_narrow(page, tmp_path):
    # It is looked for only now, since CI installs it while the earlier tests run.
    chromium = shutil.which("chromium") or pytest.skip("needs chromium on PATH")
    (tmp_path / "frames.html").write_text(FRAMES.replace("REPORT", html.escape(page)), "utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom" + " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [chromium, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    done = subprocess.run([*command, (tmp_path / "frames.html").as_uri()], capture_output=True, timeout=120, check=True)
    wide, narrow = json.loads(html.unescape(re.search(r'<pre id="out">(.*?)</pre>', done.stdout.decode())[1]))
    for view in (wide, narrow):
        assert view["title"] == f"Best model by BIC: {NAMES[0]}."
        assert view["names"] == [*NAMES, CONTROLS_SPELLED, "failed"]
        assert (view["overflow"], view["scripts"], view["requests"]) == (0, 0, 0)
        assert len(view["images"]) == 1 and view["images"][0] > 300
