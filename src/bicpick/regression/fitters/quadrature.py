"""Binomial and Poisson models with a random intercept, which adaptive quadrature integrates out of each group.

The intercept is `sigma` times a standard normal u. Each group has evenly spaced nodes around its mode, as close as its
curvature and `sigma` require and as far as its integrand reaches. For such smooth functions that rule converges
geometrically (Trefethen and Weideman 2014), and unlike Gauss-Hermite's it also suits a group with no events.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bicpick.regression.fitters import likelihood
from bicpick.regression.fitters.group_sums import GroupOrder, GroupSums, coefficients_of, dips
from bicpick.regression.fitters.likelihood import N_TOTALS, GlmLikelihood, ResponseBlock, RowDerivatives, call_address
from bicpick.regression.fitters.maximise import Derivatives
from bicpick.regression.fitters.objective import Objective
from bicpick.regression.model_space import Floats, Integers
from bicpick.runtime.jit import kernel

_MOST_SIGMA, _LEAST_START = 60.0, 0.1
_DEPTH = 23.0  # The nodes end where the logarithm of the integrand has fallen this far.
_MOST_STEPS = 100
MODE_SLOPE, MODE_CURVATURE, MEAN_SLOPE, _MEAN_CURVATURE, _MEAN_CROSS = range(5)


class Integrals(NamedTuple):
    """`modes` are the groups' most probable intercepts. `by_row` has derivatives there, and averaged over u."""

    derivatives: Derivatives
    modes: Floats
    by_row: Floats


class GroupedObjective(Objective):
    """The rows of `glm` are in the order of the `groups`. A point ends with sigma, whose sign does not matter."""

    def __init__(self, glm: GlmLikelihood, groups: GroupOrder) -> None:
        self.glm, self.groups, self.constant = glm, groups, glm.constant

    def integrals(self, basis: Floats, point: Floats) -> Integrals:
        gradient, information = np.zeros(len(point)), np.zeros((len(point), len(point)))
        modes, by_row, value = np.zeros(len(self.groups.firsts)), np.zeros((5, basis.shape[1])), -math.inf
        if abs(point[-1]) < _MOST_SIGMA:
            linear, lengths = point[:-1] @ basis + self.glm.offset, self.groups.lengths
            scratch, out = (
                np.zeros((6, max(lengths.max(), len(point), N_TOTALS))),
                (gradient, information, modes, by_row),
            )
            value = _integrate(self.glm, lengths, basis, linear, point[-1], scratch, out)
        return Integrals(Derivatives(value, gradient, information + np.tril(information, -1).T), modes, by_row)

    def derivatives(self, basis: Floats, point: Floats) -> Derivatives:
        return self.integrals(basis, point).derivatives

    def restart(self, point: Floats) -> Floats:
        """ln L is always level at a sigma of 0, so a fit must not start there."""
        return np.append(point[:-1], max(abs(point[-1]), _LEAST_START))

    def _linearised(self, columns: Floats, point: Floats) -> GroupSums:
        """The linear mixed model that approximates this one at the modes."""
        _, modes, by_row = self.integrals(columns, point)
        weights = np.maximum(by_row[MODE_CURVATURE], 1e-10 * by_row[MODE_CURVATURE].mean() + 1e-200)
        response = point[:-1] @ columns + np.repeat(modes, self.groups.lengths) + by_row[MODE_SLOPE] / weights
        return GroupSums.of(np.vstack([columns, response]), weights, self.groups)

    def rivals(self, basis: Floats, point: Floats) -> Iterator[Floats]:
        """The other peaks of the linearised model, which arise where a slope differs within and between groups."""
        sums = self._linearised(basis, point)
        own, most = np.log1p(sums.sizes[-1] * np.array([point[-1], _MOST_SIGMA / 2]) ** 2)
        spreads = np.arange(0, most, 0.5)
        factors, log_dets = sums.factors(ratios := sums.ratios(spreads))
        for place in dips(factors[:, -1, -1] ** 2 + log_dets):
            if abs(spreads[place] - own) > 1:
                yield np.append(coefficients_of(factors[place]), math.sqrt(ratios[place] or 0.1 / sums.sizes[-1]))

    def working_model(self, columns: Floats, point: Floats) -> Floats:
        return self._linearised(columns, point).at(point[-1] ** 2)

    def pearson(self, basis: Floats, point: Floats) -> float:
        by_row = self.integrals(basis, point).by_row
        return float(np.sum(by_row[MODE_SLOPE] ** 2 / (by_row[MODE_CURVATURE] + 1e-200)))

    def seconds_per_fit(self, n_columns: float) -> float:
        per_row, per_group = 2e-6 + 1e-7 * n_columns + 2e-9 * n_columns**2, 1e-5 + 5e-8 * n_columns**2
        return 1e-3 + len(self.glm.offset) * per_row + len(self.groups.firsts) * per_group


@kernel(reorder_sums=True, calls=[likelihood])
def _integrate(
    glm: GlmLikelihood,
    lengths: Integers,
    basis: Floats,
    linear: Floats,
    sigma: float,
    scratch: Floats,
    results: tuple[Floats, Floats, Floats, Floats],
) -> float:
    """ln L. Adds to the gradient and the lower triangle of the information, and fills `modes` and `by_row`.

    The derivatives are moments of those at the nodes (Louis 1982). In a group that fixes its own intercept they would
    cancel, so there the `centre` of the columns, and sigma, act on the intercept's density instead of on the rows.
    """
    gradient, information, modes, by_row = results
    (response, frequencies, sizes, levels, _), size, last, total = glm.rows, len(basis), 0, 0.0
    centre, score, mean = np.zeros(size + 1), np.zeros(size + 1), np.zeros(size + 1)
    squares = np.zeros((size + 1, size + 1))
    for group in range(len(lengths)):
        length, first, last = lengths[group], last, last + lengths[group]
        block = ResponseBlock(response[first:last], frequencies[first:last], sizes[first:last], levels, levels)
        slopes, curvatures, shifted = scratch[0, :length], scratch[2, :length], scratch[4, :length]
        out = RowDerivatives(slopes, scratch[1, :length], curvatures, scratch[3, :length], scratch[5])
        u = mode = peak = spacing = pull = mass = mean_u = mean_bend = 0.0
        low, high, n_steps, side = -np.inf, np.inf, 0, 0  # The mode is sought on side 0, and then come 1 and -1.
        while True:
            for i in range(length):
                shifted[i] = linear[first + i] + sigma * u
            value = call_address(glm.address, block, shifted, 1.0, out) - u * u / 2
            slope = curvature = 0.0
            for i in range(length):
                slope, curvature = slope + slopes[i], curvature + curvatures[i]
            if side == 0:
                bend, n_steps = 1 + sigma * sigma * curvature, n_steps + 1
                step = (sigma * slope - u) / bend
                if n_steps > _MOST_STEPS or not math.isfinite(value + step):
                    return -np.inf
                if step * step * bend > 1e-6:
                    low, high, reach = u if step > 0 else low, u if step < 0 else high, 2 / abs(sigma) + abs(u)
                    u += min(max(step, -reach), reach)
                    u = u if low < u < high else (low + high) / 2
                    continue
                mode, peak, side, modes[group] = u, value, 1, sigma * (u + step)
                spacing, pull = 1 / math.sqrt(bend / 0.7 + sigma * sigma / 0.3), 1 / sigma if bend > 100 else 0.0
                for i in range(length):
                    by_row[MODE_SLOPE, first + i], by_row[MODE_CURVATURE, first + i] = slopes[i], curvatures[i]
                for j in range(size):
                    centre[j] = 0.0
                    for i in range(length if pull else 0):
                        centre[j] += basis[j, first + i] * curvatures[i] / curvature
            if not value > peak - _DEPTH:
                if side < 0:
                    break
                side, u = -1, mode - spacing
                continue
            weight = math.exp(value - peak)
            for j in range(size):
                along = centre[j] * (u * pull - slope)
                for i in range(np.uint64(length)):
                    along += slopes[i] * basis[j, np.uint64(first) + i]
                score[j] = along
            score[size] = (u * u - 1) * pull if pull else u * slope
            for j in range(size + 1):
                mean[j] += weight * score[j]
                for other in range(np.uint64(j + 1)):
                    squares[j, other] += weight * score[j] * score[other]
            for i in range(np.uint64(length)):
                by_row[MEAN_SLOPE, np.uint64(first) + i] += weight * slopes[i]
                by_row[_MEAN_CURVATURE, np.uint64(first) + i] += weight * curvatures[i]
                by_row[_MEAN_CROSS, np.uint64(first) + i] += weight * u * curvatures[i]
            mean_bend += weight * ((3 * u * u - 1) * pull * pull if pull else u * u * curvature)
            mass, mean_u, u = mass + weight, mean_u + weight * u, u + side * spacing

        total += peak + math.log(mass * spacing / math.sqrt(2 * math.pi))
        for i in range(first, last):
            by_row[MEAN_SLOPE, i] /= mass
            for j in range(size):
                weighted = by_row[_MEAN_CURVATURE, i] / mass * (basis[j, i] - centre[j])
                for other in range(j + 1):
                    information[j, other] += weighted * (basis[other, i] - centre[other])
                information[size, j] += 0.0 if pull else by_row[_MEAN_CROSS, i] / mass * basis[j, i]
        information[size, size] += mean_bend / mass
        for j in range(size + 1):
            gradient[j] += mean[j] / mass
            information[size, j] += 2 * centre[j] * mean_u / mass * pull * pull
            for other in range(j + 1):
                spread = (squares[j, other] - mean[j] * mean[other] / mass) / mass
                information[j, other] += centre[j] * centre[other] * pull * pull - spread
                squares[j, other] = 0.0
        for j in range(size + 1):
            mean[j] = 0.0
    return total
