"""What a reader meets first, and what a table or a figure says on its own."""

import html

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex

import bicpick
from bicpick.core.notes import Note
from bicpick.output import plots
from bicpick.output.plots.style import PALETTE


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(200, 3)), columns=["up", "down", "idle"])
    frame["site"] = pd.Categorical(random.choice(["west", "east"], 200), ["west", "east"])
    return frame.assign(y=frame.up - frame.down + 2 * (frame.site == "east") + random.normal(size=200) / 3)


@pytest.fixture(scope="module")
def gappy(table):
    return bicpick.select_regression("y ~ .", table.assign(idle=table.idle.where(table.index < 60)))


def two_groups(apart=12):
    return np.random.default_rng(0).normal(size=(80, 2)) + apart * (np.arange(80) < 40)[:, None]


def test_notes_come_gravest_first():
    notes = [Note("a", ""), Note("near_tie", "", True), Note("b", "", True), Note("c", "", True, gist="Grave.")]
    result = bicpick.Comparison([bicpick.Fit(0, 1, 50, name="only")], notes=notes)
    assert [note["code"] for note in result.to_dict()["notes"]] == ["c", "b", "near_tie", "a"]
    assert result.opening()[1] == "Warning: Grave."


def test_dropping_most_rows_is_said_before_any_proof(gappy):
    gist = "Rows with missing values were left out: 140 of 200."
    for text in (gappy.to_text(), gappy.to_html(resamples=0)):
        assert text.index(gist) < text.index("Proven best")
    assert gist in " ".join(plots.draw(gappy, "sizes").get_suptitle().split())
    for part in (gist, "Reference level: west for site.", "not checked by resampling"):
        assert part in gappy.methods()


def test_terms_come_before_likelihoods_under_captions(gappy):
    assert gappy.tables()[0].title == "Ranking by BIC"
    page = html.unescape(gappy.to_html(resamples=0))
    for text in (gappy.to_text(), gappy.to_markdown(), gappy.to_latex(), page):
        assert text.index("The best model (") < text.index("Ranking by BIC")
    for text in (gappy.to_markdown(), gappy.to_latex(), page):
        assert "Delta: BIC less that of the best model." in text and "west for site" in text


@pytest.mark.parametrize(
    ("formula", "family", "words"),
    [
        ("y ~ up + down + site", "gaussian", "y rises with up, falls with down, and depends on site."),
        ("bent ~ up + I(up**2)", "gaussian", "bent depends on up and I("),
        ("size ~ up", "binomial", "the chance that size is small falls with up."),
    ],
)
def test_a_direction_is_given_only_where_there_is_one(table, formula, family, words):
    table = table.assign(bent=table.y + 3 * table.up**2, size=np.where(table.y > 1, "large", "small"))
    assert words in bicpick.select_regression(formula, table, family).finding()


@pytest.mark.parametrize("select", [bicpick.select_clusters, bicpick.select_kmeans, bicpick.select_mixture])
def test_a_clustering_says_its_count_once_and_explains_its_codes(select):
    result = select(two_groups(), "1-3").checked(6)
    assert (
        result.opening()[0].startswith("2 clusters, and firm") and " ".join(result.opening()).count("2 clusters") == 1
    )
    assert result.to_text().index("what sets it apart") < result.to_text().index("log-lik")
    assert f"({result.best.details['family']}, " in result.to_markdown()
    assert [note.doubt for note in result.notes].count(True) == 0


def test_few_observations_are_a_warning_only_where_another_count_is_close():
    def doubts(values):
        return [
            note.doubt for note in bicpick.select_mixture(values, "1-2", "VVV").notes if note.code == "few_observations"
        ]

    assert (doubts(two_groups()), doubts(two_groups(2.5))) == ([False], [True])


@pytest.mark.parametrize("select", [bicpick.select_kmeans, bicpick.select_mixture])
def test_a_figure_has_the_verdict_and_keeps_its_colours_for_the_clusters(select):
    result = select(two_groups(), "1-3", "EII,VVV").checked(2)
    figure = plots.draw(result)
    assert "uncertain" in figure.get_suptitle()
    scores = [axes for axes in figure.axes if axes.get_xlabel().startswith("number of clusters")]
    assert len(scores) == 2 and not any("ruled out" in axes.get_title("left") for axes in scores)
    assert not {to_hex(line.get_color()) for axes in scores for line in axes.lines} & set(PALETTE)
