import numpy as np
import pytest
from scipy import optimize, special, stats

from bicpick import select_mixture

DF = 4


@pytest.fixture(scope="module", params=[1, 2], ids=["one column", "two columns"])
def rows(request):
    shapes = np.array([[[1, 0.5], [0.5, 1]], [[4, -1], [-1, 1]]])[:, : request.param, : request.param]
    parts = [
        stats.multivariate_t(np.full(request.param, centre), shape, df=DF, seed=size).rvs(size).reshape(size, -1)
        for centre, shape, size in zip((100, 108), shapes, (250, 150), strict=True)
    ]
    return np.vstack(parts)


@pytest.fixture(scope="module")
def result(rows):
    return select_mixture(rows, range(1, 4), ["VVV-t"])


def log_density(rows, weights, means, shapes, df):
    parts = [stats.multivariate_t(mean, shape, df=df).logpdf(rows) for mean, shape in zip(means, shapes, strict=True)]
    return special.logsumexp(np.log(weights)[:, None] + parts, axis=0)


def test_the_fit_is_the_maximum_that_an_optimiser_finds(rows, result):
    d = rows.shape[1]
    lower = np.tril_indices(d)

    def misfit(point):
        roots = np.zeros((2, d, d))
        roots[:, *lower] = point[2 + 2 * d :].reshape(2, -1)
        weights, means = special.softmax([0, point[0]]), point[2 : 2 + 2 * d].reshape(2, d)
        return -log_density(rows, weights, means, roots @ roots.mT, np.exp(point[1])).sum()

    start = np.r_[0, np.log(DF), np.repeat([100, 108], d), np.tile(np.eye(d)[lower], 2)]
    optimum = optimize.minimize(misfit, start, method="BFGS", options={"gtol": 1e-3})
    assert result.best.name == ("VVV-t,2" if d > 1 else "V-t,2")
    assert result.best.log_likelihood == pytest.approx(-optimum.fun, abs=1e-3)
    assert result.best.model.tail_df == pytest.approx(np.exp(optimum.x[1]), rel=0.01)
    assert result.best.n_params == len(start)


def test_the_density_is_scipys(rows, result):
    model = result.best.model
    expected = log_density(rows, model.weights, model.means, model.covariances, model.tail_df)
    np.testing.assert_allclose(model.log_density(rows), expected, rtol=1e-10)
    assert result.best.log_likelihood == pytest.approx(expected.sum(), rel=1e-10)


def test_samples_have_the_fitted_tails(result):
    model = result.best.model
    drawn, labels = model.sample(20_000, seed=1)
    np.testing.assert_allclose(np.bincount(labels) / 20_000, model.weights, atol=0.015)
    for cluster, (mean, shape) in enumerate(zip(model.means, model.covariances, strict=True)):
        gaps = drawn[labels == cluster] - mean
        ratios = np.sum(gaps @ np.linalg.inv(shape) * gaps, axis=1) / len(mean)
        assert stats.kstest(ratios, stats.f(len(mean), model.tail_df).cdf).pvalue > 0.001


def test_the_json_and_the_words_give_the_tails(result):
    assert result.to_dict()["best"]["parameters"]["tail_df"] == pytest.approx(result.best.model.tail_df)
    assert "with heavy tails" in result.answer()
    assert "Student t" in result.method()


def test_the_figure_draws_the_fitted_tails(rows, result, tmp_path):
    model = result.best.model
    axes = next(axes for axes in result.plot(tmp_path / "figure.png").axes if axes.get_label() == "rows")
    if rows.shape[1] == 1:
        places, heights = next(line for line in axes.lines if line.get_label() == "mixture").get_data()
        expected = log_density(places[:, None], model.weights, model.means, model.covariances, model.tail_df)
        np.testing.assert_allclose(heights, np.exp(expected))
    else:
        for ellipse, mean, shape in zip(axes.lines, model.means, model.covariances, strict=True):
            gaps = ellipse.get_xydata() - mean
            ratios = np.sum(gaps @ np.linalg.inv(shape) * gaps, axis=1) / 2
            np.testing.assert_allclose(stats.f(2, model.tail_df).cdf(ratios), 0.9)


def test_tails_are_tried_only_on_request(rows, result):
    gaussians = select_mixture(rows, 2)
    assert not [code for code in gaussians.families if code.endswith("-t")]
    assert gaussians.to_dict()["best"]["parameters"]["tail_df"] is None
    assert result.best.bic < gaussians.best.bic
