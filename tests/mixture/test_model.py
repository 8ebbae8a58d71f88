import csv

import numpy as np
import pandas as pd
import pytest

from bicpick import select_mixture
from tests.mixture.truth import joint_densities, real_data, searched


@pytest.fixture(scope="module")
def littered():
    random = np.random.default_rng(0)
    clusters = random.normal(size=(300, 2)) + 8 * random.integers(3, size=(300, 1))
    return pd.DataFrame(np.vstack([clusters, random.uniform(-15, 30, (40, 2)), [np.nan, 0]]), columns=["a", "$b"])


@pytest.fixture(scope="module")
def with_noise(littered):
    return select_mixture(littered, range(1, 6), "EII,VVV", noise=True)


def test_rows_get_memberships_labels_and_density():
    model, frame = searched("datasets/faithful").best.model, real_data("datasets/faithful")
    joint = joint_densities(frame, model.weights, model.means, model.covariances)
    memberships = joint / joint.sum(axis=1, keepdims=True)
    assert (np.diff(model.means[:, 0]) > 0).all()
    np.testing.assert_allclose(model.memberships, memberships, atol=1e-12)
    np.testing.assert_allclose(model.uncertainty, 1 - memberships.max(axis=1), atol=1e-12)
    np.testing.assert_allclose(model.density(frame), joint.sum(axis=1))
    np.testing.assert_array_equal(model.labels, memberships.argmax(axis=1))
    np.testing.assert_array_equal(model.predict(frame[["waiting", "eruptions"]]), model.labels)
    assert model.predict([[np.nan, 1], [1e6, 1e6]]).tolist() == [-1, 2]


def test_samples_follow_the_parameters():
    model = searched("datasets/faithful").at(2, "VVV").model
    rows, labels = model.sample(60_000, seed=1)
    np.testing.assert_allclose(np.bincount(labels) / 60_000, model.weights, atol=0.01)
    np.testing.assert_allclose(rows[labels == 1].mean(axis=0), model.means[1], rtol=0.005)
    np.testing.assert_allclose(np.cov(rows[labels == 1].T), model.covariances[1], rtol=0.05)


def test_noise_takes_the_outliers(with_noise, littered):
    model = with_noise.best.model
    assert with_noise.best.name == "EII,3"
    assert with_noise.best.n_params == 2 + 6 + 1 + 2
    assert np.mean(model.labels[300:340] == -2) > 0.85
    assert np.mean(model.labels[:300] == -2) < 0.02
    assert model.labels[-1] == -1
    assert model.memberships.shape == (341, 4)
    assert model.log_density(littered[:-1]).sum() == pytest.approx(with_noise.best.log_likelihood)
    assert with_noise.to_dict()["best"]["parameters"]["noise"]["weight"] == pytest.approx(40 / 340, abs=0.03)


def test_a_density_with_noise_integrates_to_one(with_noise):
    model = with_noise.best.model
    lattice = np.mgrid[-40:60:0.25, -40:60:0.25].reshape(2, -1).T
    assert model.density(lattice).sum() / 16 == pytest.approx(1, abs=0.003)
    rows, labels = model.sample(5000)
    assert np.mean(labels == -2) == pytest.approx(model.noise_weight, abs=0.02)
    assert (model.density(rows[labels == -2]) > 1e-6).all()


def test_the_command_writes_json_labels_and_a_report(run_cli, littered, with_noise, tmp_path):
    littered.to_csv(tmp_path / "in.csv", index=False)
    options = ["--clusters", "1-5", "--families", "eii,VVV", "--noise", "--json", "--report", tmp_path / "r.html"]
    shown = run_cli("mixture", tmp_path / "in.csv", *options, "--labels", tmp_path / "out.csv").json
    assert (shown["task"], shown["best"]["name"], len(shown["models"])) == ("mixture", "EII,3", 10)
    assert sum(shown["posterior_n_clusters"].values()) == pytest.approx(1)
    written = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    spellings = {-2: "noise", -1: ""}
    assert [row["cluster"] for row in written] == [spellings.get(n, str(n)) for n in with_noise.best.model.labels]
    assert "splits and merges" in (tmp_path / "r.html").read_text()


def test_plots_show_ellipses_or_the_density(with_noise, tmp_path):
    whole, rows, close = with_noise.plot(tmp_path / "a.png").axes
    assert len(rows.lines) == 3
    np.testing.assert_allclose(whole.lines[0].get_ydata(), with_noise.grid()["EII"])
    assert close.get_ylim()[1] < 50
    (density,) = searched("MASS/galaxies").plot(tmp_path / "b.svg", kind="clusters").axes
    places, heights = density.lines[1].get_data()
    assert np.trapezoid(heights, places) == pytest.approx(1, abs=0.01)
