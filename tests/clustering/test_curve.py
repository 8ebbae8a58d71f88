"""Every count is scored like with like, and no probability is quoted for a count that is not settled."""

import pickle
import re
from itertools import combinations

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

import bicpick
from bicpick import select_kmeans, select_mixture
from tests.clustering.cases import blobs, both, notes, personality, real, scores
from tests.kmeans import naive
from tests.mixture.truth import joint_densities

QUOTED_PROBABILITY = re.compile(r"probability|posterior|>0\.999", re.IGNORECASE)


@pytest.fixture(scope="module")
def quakes():
    return select_kmeans(real("datasets/quakes"))


@pytest.fixture(scope="module")
def credit():
    table = real("modeldata/credit_data").iloc[:1000]
    return table, select_kmeans(table)


def assert_unsettled(result, why):
    text = str(result)
    first_sentence = " ".join(text.split()).partition(". ")[0]
    assert why in first_sentence
    assert "not settled" in first_sentence
    assert not QUOTED_PROBABILITY.search(text)
    assert result.to_dict()["settled"] is False


def test_the_order_of_the_rows_changes_nothing(quakes):
    order = np.random.default_rng(0).permutation(quakes.n_obs)
    shuffled = select_kmeans(real("datasets/quakes").iloc[order])
    assert scores(shuffled) == scores(quakes)
    assert shuffled.best.model.labels.tolist() == quakes.best.model.labels[order].tolist()


def test_the_order_of_the_rows_changes_no_mixture():
    table = real("datasets/quakes")
    first, second = (select_mixture(rows, range(1, 5), ["EEE", "VVV"]) for rows in (table, table.iloc[::-1]))
    assert scores(first) == scores(second)


def test_quakes_are_not_settled(quakes):
    assert_unsettled(quakes, "")


@both
@pytest.mark.parametrize("name", ["penguins", "faithful"])
def test_clear_groups_are_settled(select, name, penguins):
    result = select(penguins if name == "penguins" else real("datasets/faithful"))
    assert result.answer().startswith(f"{result.n_clusters} clusters")
    assert QUOTED_PROBABILITY.search(str(result))
    assert result.to_dict()["settled"] is True


@both
def test_slices_of_a_continuum_are_not_settled(select):
    random = np.random.default_rng(0)
    along = random.uniform(0, np.pi, 1000)
    arc = np.c_[np.cos(along), np.sin(along)] + random.normal(0, 0.03, size=(1000, 2))
    result = select(arc, range(1, 13), ["EII", "VVV"])
    assert_unsettled(result, "continuum")
    assert notes(result)["continuum"].doubt


@both
def test_a_score_that_still_falls_is_not_settled(select):
    rows = np.random.default_rng(0).normal(size=(300, 2)) + np.repeat(3.0 ** np.arange(2, 8), 50)[:, None] * [1, -1]
    result = select(rows, range(1, 5), ["EII"])
    assert result.n_clusters == 4
    assert_unsettled(result, "still falling")
    assert select(rows, range(1, 9), ["EII"]).is_settled


def test_a_narrow_win_by_a_cut_with_no_gap_is_excluded():
    rectangles = [np.random.default_rng(seed).uniform(size=(60, 2)) * [3, 1] for seed in (0, 2, 5, 6)]
    results = [select_kmeans(rows, range(1, 6)) for rows in rectangles]
    assert [result.n_clusters for result in results] == [1] * 4
    cut = [result for result in results if "chance_cut" in notes(result)]
    assert len(cut) >= 2
    # A cell that holds a second, lesser partition shows that one instead.
    assert any("no clear gap" in fit.status for result in cut for fit in result)
    for result in cut:
        assert notes(result)["chance_cut"].doubt
        assert_unsettled(result, "no clear gap")
    curve = cut[0].plot().axes[0]
    assert dict(curve.collections[0].get_offsets().tolist()) == cut[0].chance_cut_scores
    assert "crosses: excluded" in curve.get_xlabel()


def test_a_narrow_win_with_a_gap_stands():
    rows, members = naive.clusters(n_clusters=2, size=15, n_columns=1, apart=7)
    result = select_kmeans(rows)
    assert naive.same_partition(result.best.model.labels, members)
    assert "chance_cut" not in notes(result)
    assert "crosses" not in result.plot().axes[0].get_xlabel()


@pytest.mark.parametrize("count", [3, 8])
@pytest.mark.long
def test_a_count_asked_for_alone_beats_neither_the_winner_nor_the_curve(credit, count):
    table, result = credit
    curve = {row.fit.details["n_clusters"]: row.score for row in result.compared()}
    alone = select_kmeans(table, count).best.bic
    gain = curve[1] - min(result.best.bic, alone)
    assert result.best.bic < alone + 0.02 * gain
    assert curve[count] < alone + 0.05 * gain


@pytest.mark.long
def test_a_cell_asked_for_alone_is_as_good_as_in_a_wider_search():
    wider = select_mixture(personality(), range(4, 8), ["EEI", "VEI", "VVI"]).at(6, "VVI")
    assert select_mixture(personality(), 6, ["VVI"]).best.bic < wider.bic + 1


def long_groups():
    """Two long groups side by side, which nearest centres cut across, and a small round one."""
    rows = np.random.default_rng(0).normal(size=(3, 300, 2))
    long = np.array([[3, 2], [0, 0.5]])
    return np.vstack([rows[0] @ long, rows[1] @ long + [0, 6], rows[2] / 2 + [12, 0]])


@pytest.fixture(scope="module")
def searched():
    """A result, and its copy through pickle from before any count was taken."""
    result = select_kmeans(long_groups(), range(1, 31))
    assert {3} <= set(result.refined_counts) <= set(range(25))
    return result, pickle.loads(pickle.dumps(result))


@pytest.fixture
def partly_refined(searched):
    return searched[0]


def test_counts_with_only_a_plain_score_are_marked(partly_refined):
    refined = partly_refined.refined_counts
    assert all(row["refined"] is (row["n_clusters"] in refined) for row in partly_refined.to_dict()["models"])
    table = partly_refined.tables(most=30)[0]
    assert sorted(map(int, table.columns[0].cells)) == refined
    assert re.search(rf"only a plain k-means score.*: {refined[-1] + 1}\D+30\.", table.footer)


def test_plain_scores_have_a_line_of_their_own(partly_refined):
    lines = {line.get_label(): dict(line.get_xydata()) for line in partly_refined.plot().axes[0].lines}
    best = {row.fit.details["n_clusters"]: row.score for row in partly_refined.best_per_count()}
    assert lines["refined"] == {count: best[count] for count in partly_refined.refined_counts}
    assert list(lines["plain k-means"]) == partly_refined.counts
    assert lines["plain k-means"][30] == pytest.approx(best[30])


def test_without_refinement_there_is_one_line_and_no_mark():
    result = select_kmeans(blobs(), range(1, 6), refine=False)
    assert not any(row["refined"] for row in result.to_dict()["models"])
    assert "plain" not in result.tables()[0].footer
    assert result.plot().axes[0].get_legend() is None


@pytest.mark.parametrize("is_pickled", [False, True])
def test_a_losing_mixture_is_taken_at_a_fixed_point_of_em(is_pickled):
    rows = personality().to_numpy()[:1200]
    result = select_mixture(rows, range(1, 5), ["VVI", "EEE"])
    assert not all(fit.details["converged"] for fit in result)
    result = pickle.loads(pickle.dumps(result)) if is_pickled else result
    for count in (2, 3, 4):
        fit = result.at(count, "VVI")
        weights, means, covariances = fit.model.weights, fit.model.means, fit.model.covariances
        heights = []
        for _ in range(30):
            joint = joint_densities(rows, weights, means, covariances)
            heights.append(np.log(joint.sum(axis=1)).sum())
            shares = (joint / joint.sum(axis=1, keepdims=True)).T
            weights, means = shares.mean(axis=1), shares @ rows / shares.sum(axis=1)[:, None]
            covariances = [np.diag(np.diag(np.cov(rows.T, aweights=own, bias=True))) for own in shares]
        assert fit.details["converged"]
        assert fit.log_likelihood == pytest.approx(heights[0], rel=1e-10)
        assert heights[-1] - heights[0] < 1e-3
        assert fit.bic <= scores(result)[fit.name] + 1e-6


@pytest.mark.parametrize("is_pickled", [False, True])
@pytest.mark.parametrize(("count", "family"), [(2, None), (5, None), (5, "VVV"), (6, "EII"), (25, None), (25, "EEE")])
def test_a_losing_partition_is_taken_at_a_fixed_point_of_its_rule(searched, count, family, is_pickled):
    rows, fit = long_groups(), searched[is_pickled].at(count, family)
    model, code = fit.model, fit.details["family"]
    assert (fit.details["converged"], model.n_clusters, code) == (True, count, family or code)
    labels = model.labels
    means = np.array([rows[labels == cluster].mean(axis=0) for cluster in range(count)])
    if model.assigned_by == "refined":
        following = joint_densities(rows, np.bincount(labels), means, naive.covariances(rows, labels, code)).argmax(1)
    else:
        following = naive.nearest(rows, means)
    assert following.tolist() == labels.tolist()
    assert fit.log_likelihood == pytest.approx(naive.classification_log_likelihood(rows, labels, code))
    assert pickle.loads(pickle.dumps(fit)).model.labels.tolist() == labels.tolist()


@both
def test_no_two_labels_overlap(select):
    random = np.random.default_rng(0)
    centres = np.r_[10 * np.c_[np.arange(7) % 3, np.arange(7) // 3], [[2000, 0], [0, 2000]]]
    result = select(np.repeat(centres, 40, axis=0) + random.normal(size=(360, 2)), range(7, 12), ["EII", "VII", "EEI"])
    assert result.n_clusters == 9
    canvas = FigureCanvasAgg(result.plot())
    canvas.draw()
    panels = {axes.get_label(): [text for text in axes.texts if text.get_text()] for axes in canvas.figure.axes}
    assert [text.get_text() for text in panels["rows"]] == list("012345678")
    for texts in panels.values():
        boxes = [Text.get_window_extent(text, canvas.get_renderer()) for text in texts]
        assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


def test_the_result_types_import_from_the_package():
    partitions, mixtures = select_kmeans(blobs(), 3), select_mixture(blobs(), 3, ["EII"])
    assert (type(partitions), type(partitions.best.model)) == (bicpick.KMeansComparison, bicpick.KMeansModel)
    assert (type(mixtures), type(mixtures.best.model)) == (bicpick.MixtureComparison, bicpick.MixtureModel)
    for result in (partitions, mixtures):
        assert isinstance(result, bicpick.ClusterComparison)
        assert isinstance(result, bicpick.Comparison)
        assert isinstance(result.best, bicpick.Fit)
