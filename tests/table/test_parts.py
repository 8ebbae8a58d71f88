"""Each part's density against SciPy, and its EM against the likelihood's own gradient."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import log_softmax, logsumexp

from bicpick.clustering.components.gaussian import Gaussian
from bicpick.clustering.components.packing import packed, unpacked, with_layout
from bicpick.clustering.table.parts import few_rows, items
from bicpick.clustering.table.parts.counts import NegativeBinomials
from bicpick.clustering.table.parts.factors import Factors
from bicpick.clustering.table.parts.items import Categories, Ratings
from bicpick.clustering.table.parts.measurements import Measurements
from tests.table.truth import marginal_log_density

N_ROWS, D, LEVELS = 300, 5, [2, 3, 5, 4, 3]
GROUPS = np.arange(N_ROWS) % 2


def measurements(code):
    return Measurements(Gaussian(code, np.full(D, 1e-9), np.zeros(D)))


PARTS = {
    **{code: measurements(code) for code in ("EEI", "VVI-t", "EEE", "VEE-t", "VVV", "VVV-t")},
    "no factors": Factors(np.full(D, 1e-9)),
    "shared factors": Factors(np.full(D, 1e-9), 1),
    "own factors": Factors(np.full(D, 1e-9), 1, is_shared=False),
    "shared factors with tails": Factors(np.full(D, 1e-9), 2, has_tails=True),
    "own factors with tails": Factors(np.full(D, 1e-9), 2, is_shared=False, has_tails=True),
    "counts": NegativeBinomials(D),
    "categories": Categories(LEVELS),
    "ratings": Ratings(LEVELS),
}
every_part = pytest.mark.parametrize("part", PARTS.values(), ids=PARTS)
with_and_without_gaps = pytest.mark.parametrize("gaps", [0, 0.2], ids=["complete", "gaps"])


def values_for(part, gaps):
    random = np.random.default_rng(1)
    if isinstance(part, NegativeBinomials):
        values = random.negative_binomial(4, 4 / (6 + 9 * GROUPS[:, None]), (N_ROWS, D))
    elif isinstance(part, Categories | Ratings):
        values = random.binomial(np.array(LEVELS) - 1, 0.3 + 0.4 * GROUPS[:, None])
    else:
        common = random.normal(size=(N_ROWS, 2)) @ [[1, 1, 1, 1, 1], [1, 0.5, 0, -0.5, -1]]
        values = (common + random.normal(size=(N_ROWS, D))) / np.sqrt(random.chisquare(8, (N_ROWS, 1)) / 8)
        values += GROUPS[:, None] * [5, -5, 5, -5, 5]
    is_gap = random.random(values.shape) < gaps
    is_gap[0] = gaps > 0  # A row may have values only in other parts.
    return np.where(is_gap, np.nan, values)


def em(part, rows, n_steps):
    """The parameters, the proportions, and the log-likelihood before each step."""
    parameters, weights, path = part.start(rows, np.eye(2)[:, GROUPS].copy()), np.full((2, 1), 0.5), []
    for _ in range(n_steps):
        densities, statistics = part.expect(parameters, rows)
        joint = densities + np.log(weights)
        totals = np.logaddexp(*joint)
        memberships = np.exp(joint - totals)
        parameters, weights = part.maximise(statistics(memberships), parameters), memberships.mean(1, keepdims=True)
        path.append(totals.sum())
    return parameters, weights, np.array(path)


def gaussians_of(part, parameters):
    if isinstance(part, Measurements):
        gaussians = with_layout(part.unflattened(parameters), True)
        return *unpacked(gaussians)[1:], gaussians[0, 0, -1]
    means, loadings, noise = part.unpacked(parameters)
    return means, np.broadcast_to(loadings.mT @ loadings + np.diag(noise), (2, D, D)), parameters[0, -1]


def scipy_log_density(part, parameters, values):
    if isinstance(part, Measurements | Factors):
        means, covariances, tail = gaussians_of(part, parameters)
        return [marginal_log_density(values, means[c], covariances[c], tail and 1 / tail) for c in range(2)]
    if isinstance(part, NegativeBinomials):
        means, shapes = part.means_and_shapes(parameters)
        return np.nansum(stats.nbinom.logpmf(values, shapes, shapes / (shapes + means[:, None])), axis=2)
    found = np.zeros((2, len(values)))
    for j, own in enumerate(np.hsplit(parameters[:, : sum(LEVELS)], np.cumsum(LEVELS)[:-1])):
        slopes = parameters[:, sum(LEVELS) + j, None] if isinstance(part, Ratings) else None
        scores = np.log(own**2) if slopes is None else own[0] + slopes * np.arange(LEVELS[j])
        is_seen = ~np.isnan(values[:, j])
        found[:, is_seen] += log_softmax(scores, axis=1)[:, values[is_seen, j].astype(int)]
    return found


def nudged(part, parameters, step, seed):
    """A move in a random direction that stays within the family."""
    random = np.random.default_rng(seed)
    if not isinstance(part, Measurements):
        return parameters * (1 + step * random.normal(size=parameters.shape))
    (means, covariances, tail), code = gaussians_of(part, parameters), part.gaussian.code
    turns = random.normal(size=(2 if code[1] == "V" else 1, D, D)) * (np.eye(D) if code[2] == "I" else 1)
    turns = np.eye(D) + step * (turns + (code[0] == "V") * random.normal(size=(2, 1, 1)) * np.eye(D))
    moved = packed(np.full(2, 0.5), means + step * random.normal(size=means.shape), turns @ covariances @ turns.mT)
    moved[:, 0, -1] = tail * (1 + step * random.normal())
    return with_layout(moved, code[2] != "I").reshape(2, -1)


@every_part
@with_and_without_gaps
def test_the_density_is_scipys(part, gaps):
    rows = part.read(values := values_for(part, gaps))
    parameters = em(part, rows, 2)[0]
    assert part.expect(parameters, rows)[0] == pytest.approx(
        np.array(scipy_log_density(part, parameters, values)), abs=1e-8
    )


@every_part
@with_and_without_gaps
def test_em_climbs_to_a_stationary_point(part, gaps):
    rows = part.read(values_for(part, gaps))
    parameters, weights, path = em(part, rows, 300)
    assert np.diff(path).min() > -1e-8
    for seed in range(3):
        up, down = (
            logsumexp(part.expect(nudged(part, parameters, step, seed), rows)[0] + np.log(weights), axis=0).sum()
            for step in (1e-5, -1e-5)
        )
        assert abs(up - down) / 2e-5 < 0.1


@pytest.mark.parametrize("name", ["EEI", "VVI-t", "EEE", "VVV-t", "categories", "ratings"])
def test_numpy_and_the_kernels_take_the_same_steps(monkeypatch, name):
    part, paths = PARTS[name], []
    values = values_for(part, 0)
    values[:40, [1, 3]] = values[-3:] = values[45] = np.nan
    for most_cells in (values.size, 0):
        monkeypatch.setattr(few_rows, "_MOST_CELLS", most_cells)
        monkeypatch.setattr(items, "_FEW_CELLS", most_cells)
        paths.append(em(part, part.read(values), 4)[2])
    assert paths[0] == pytest.approx(paths[1], rel=1e-10)


@pytest.mark.parametrize("name", [name for name in PARTS if "factors" in name])
def test_factors_take_the_same_step_on_complete_rows_as_beside_a_gap(name):
    part, values = PARTS[name], values_for(PARTS[name], 0)
    parameters = em(part, part.read(values), 2)[0]
    memberships = np.where(np.arange(N_ROWS) < 50, [[0.3], [0.7]], np.arange(2)[:, None] == (np.arange(N_ROWS) % 3 > 0))
    complete = part.expect(parameters, part.read(values))[1](memberships)
    with_gap = part.expect(parameters, part.read(np.vstack([values, [np.nan, 0, 0, 0, 0]])))[1]
    expected = part.maximise(with_gap(np.column_stack([memberships, [0, 0]])), parameters)
    assert part.maximise(complete, parameters) == pytest.approx(expected, rel=1e-8)


@every_part
def test_a_large_sample_gives_its_parameters_back(part):
    parameters = em(part, part.read(values_for(part, 0)), 20)[0]
    labels = np.arange(20_000) % 2
    drawn, memberships = (
        part.read(part.sample(parameters, labels, np.random.default_rng(0))),
        np.eye(2)[:, labels].copy(),
    )
    refitted = parameters
    for _ in range(5):
        refitted = part.maximise(part.expect(refitted, drawn)[1](memberships), refitted)
    before, after = (
        part.expect(each, drawn)[0][labels, np.arange(len(labels))].sum() for each in (parameters, refitted)
    )
    # Twice the gain is at most chi-squared, with a degree of freedom for each parameter.
    assert 0 < 2 * (after - before) < stats.chi2.ppf(0.9999, sum(part.parameter_counts(2).values()))


@pytest.mark.parametrize(
    ("name", "n_params"),
    [
        ("EEI", 15 + 5),
        ("VVV-t", 15 + 3 * 15 + 1),
        ("no factors", 15 + 5),
        ("shared factors with tails", 15 + (10 - 1) + 5 + 1),
        ("own factors", 15 + 3 * 5 + 5),
        ("counts", 15 + 5),
        ("categories", 3 * 12),
        ("ratings", 12 + 2 * 5),
    ],
)
def test_parameters_of_three_components_by_hand(name, n_params):
    assert sum(PARTS[name].parameter_counts(3).values()) == n_params
