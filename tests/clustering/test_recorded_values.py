"""Steps, heaps, limits and rounding: what the way values were written down must and must not do."""

import numpy as np
import pandas as pd
import pytest

from bicpick import BicpickError, select_kmeans, select_mixture
from tests.clustering.cases import SELECT, blobs, both, both_commands, notes, scores
from tests.kmeans import naive


@pytest.mark.parametrize(("step", "steps"), [(0, [0, 0]), (2, [2, 2]), ({"v": 3}, [0.5, 3]), (None, [0.5, 0.5])])
def test_a_step_adds_a_twelfth_of_its_square_to_the_variance(step, steps):
    rows = (2 * blobs()).round() / 2
    model = select_kmeans(rows, 3, ["VVV"], step=step).best.model
    np.testing.assert_allclose(model.covariances, naive.covariances(rows.to_numpy(), model.labels, "VVV", steps))


def test_a_step_is_the_least_width_of_a_component():
    random = np.random.default_rng(0)
    values = np.r_[random.normal(0, 5, 200), random.normal(3, 0.05, 60)]
    free, coarse = (select_mixture(values, range(1, 4), step=step).best.model for step in (None, 1))
    assert np.sqrt(free.covariances.min()) == pytest.approx(0.05, rel=0.3)
    assert coarse.covariances.min() >= 1 / 4


@both_commands
@pytest.mark.parametrize(("text", "step"), [("3", 3), ("u=0.1, v=3", {"u": 0.1, "v": 3})])
def test_the_command_takes_steps(run_cli, tmp_path, command, text, step):
    blobs().to_csv(tmp_path / "in.csv", index=False)
    answer = run_cli(command, tmp_path / "in.csv", "--clusters", "1-3", "--families", "VVI", "--step", text, "--json")
    with_step, without = (SELECT[command](blobs(), "1-3", "VVI", step=each).best.bic for each in (step, None))
    assert answer.json["best"]["bic"] == pytest.approx(with_step)
    assert with_step > without + 1


@both
@pytest.mark.parametrize("step", [-1, np.nan, np.inf, True, "fine", [0.1, 0.1], {"u": None}, {"w": 1}])
def test_a_step_that_is_no_size_is_refused(select, step):
    with pytest.raises(BicpickError, match="step"):
        select(blobs(), 2, step=step)


@pytest.mark.parametrize("text", ["fine", "0.1,0.2", "u=0.1,0.2", "u=", "w=1", "-1"])
def test_the_command_refuses_a_step_that_it_cannot_read(run_cli, tmp_path, text):
    blobs().to_csv(tmp_path / "in.csv", index=False)
    outcome = run_cli("kmeans", tmp_path / "in.csv", f"--step={text}")
    assert (outcome.code, outcome.out) == (2, "")
    assert "step" in outcome.err


@pytest.mark.parametrize(("seed", "n_zeros"), [(0, 15), (1, 16), (2, 17), (3, 40)])
def test_some_zeros_do_not_blur_the_other_values(seed, n_zeros):
    random = np.random.default_rng(seed)
    x = np.r_[random.normal(20, 0.15, 150), random.normal(21.5, 0.15, 100), random.normal(10, 2, 50), np.zeros(n_zeros)]
    labels = select_kmeans(np.c_[x, random.normal(size=len(x))], range(1, 7)).best.model.labels
    assert naive.same_partition(labels[:250], np.arange(250) < 150)


@both
@pytest.mark.parametrize("is_widened", [False, True])
def test_a_total_in_single_precision_is_a_copy(select, is_widened):
    parts = blobs().astype("float32")
    table = parts.assign(total=parts["u"] + parts["v"])
    result = select(table.astype(float) if is_widened else table, range(1, 5), ["EII", "VVV"])
    assert "'total' (a combination of 'u' and 'v')" in notes(result)["columns_dropped"].message
    assert result.n_clusters == 3


@both
@pytest.mark.parametrize("fill", [1e20, -9.96921e36])
def test_a_fill_value_that_swamps_the_rest_is_named(select, fill):
    rows = blobs()
    rows.iloc[0] = fill
    with pytest.raises(BicpickError) as refusal:
        select(rows)
    assert f"'u' has the value {fill:g}" in str(refusal.value)


@pytest.mark.parametrize("fill", [99_999, 1e9, 1e12])
def test_a_smaller_fill_value_is_set_apart(fill):
    rows = blobs()
    rows.iloc[0] = fill
    labels = select_kmeans(rows, range(1, 7)).best.model.labels
    assert naive.same_partition(labels[1:], np.digitize(rows.mean(axis=1)[1:], [4, 12]))


@both
@pytest.mark.parametrize(("centre", "limit"), [(10, 12), (3, 1)])
def test_clusters_that_a_ceiling_or_a_floor_makes_are_doubted(select, centre, limit):
    random = np.random.default_rng(3)
    ratings = centre + 3 * (0.6 * random.normal(size=(300, 1)) + 0.8 * random.normal(size=(300, 3)))
    note = notes(select(ratings.round().clip(1, 12), range(1, 5), ["EEE", "VVI"]))["heaped_values"]
    assert note.doubt
    assert f" is {limit} in " in note.message


def test_groups_in_a_price_and_its_rounded_tax_have_not_collapsed():
    random = np.random.default_rng(0)
    groups = np.repeat([0, 1], 200)
    price = random.normal(np.array([100, 400])[groups], np.array([12, 40])[groups]).round()
    table = pd.DataFrame({"price": price, "tax": (price * np.array([0.07, 0.19])[groups]).round()})
    result = select_mixture(table, range(1, 4), ["EEE", "VVI", "VVV"])
    assert result.best.name == "VVV,2"
    assert naive.same_partition(result.best.model.labels, groups)
    assert np.linalg.eigvalsh(result.best.model.covariances).max(axis=0)[0] < 1 / 4  # Thinner than a column may be.
    expected = naive.classification_log_likelihood(table.to_numpy(), groups, "VVV")
    assert result.best.log_likelihood == pytest.approx(expected, abs=1e-3)


def test_groups_that_pay_the_same_rounded_tax_have_not_collapsed():
    random = np.random.default_rng(0)
    groups = np.repeat([0, 1], 200)
    price = random.normal(np.array([100, 400])[groups], np.array([12, 40])[groups]).round()
    table = pd.DataFrame({"price": price, "tax": (0.19 * price).round()})
    fit = select_mixture(table, range(1, 4), ["EEE", "VVI", "VVV"]).at(2, "VVV")
    expected = naive.classification_log_likelihood(table.to_numpy(), groups, "VVV")
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("ties", ["a point", "one column", "a line"])
def test_a_component_may_not_collapse_onto_ties(ties):
    rows = np.random.default_rng(0).normal(50, 6, size=(300, 2)).round()
    rows[:60] = {"a point": [50, 50], "one column": rows[:60] * [0, 1] + [50, 0], "a line": rows[:60, [0, 0]]}[ties]
    result = select_mixture(rows, range(1, 4), ["VII", "VVI", "VVV"])
    assert len(scores(result)) >= 3
    for fit in (fit for fit in result if fit.ok):
        assert np.einsum("cii->ci", fit.model.covariances).min() >= 1 / 4
        assert np.linalg.eigvalsh(fit.model.covariances).min() >= 1 / 48
