"""Box and Cox's powers for skewed measurements, and their choice by the likelihood within components."""

from dataclasses import dataclass

import numpy as np

from bicpick.clustering.sample import Floats, Labels, Sample
from bicpick.runtime.workers import block_slices

POWERS = np.array([1, 0.5, 0, -0.5, -1, 2])
_MOST_JOINT_COLUMNS, _ROWS_PER_COLUMN = 100, 4
_BLOCK_CELLS = 200_000
_EXACT = 1e-7  # Where the other columns leave less of one's variance, what is left is rounding error.


@dataclass(frozen=True, eq=False)
class Transform:
    """Each column plus its shift, to its power, and standardised.

    Beyond `lows` and `highs`, the shifted ends of the fitted rows, the curve goes on as a straight line. So every
    value has a density, and that adds up to 1.
    """

    powers: Floats
    shifts: Floats
    lows: Floats
    highs: Floats
    centres: Floats
    scales: Floats

    @classmethod
    def of(cls, sample: Sample, powers: Floats) -> "Transform":
        shifts = shifts_of(sample.values) * (powers != 1)
        lows, highs = np.fmin.reduce(sample.values) + shifts, np.fmax.reduce(sample.values) + shifts
        shifts = np.nan_to_num(shifts)
        plain = cls(powers, shifts, lows, highs, np.zeros(len(powers)), np.ones(len(powers)))
        means, variances = mean_and_variance(plain.apply(sample.values)[0], sample.frequencies)
        return cls(powers, shifts, lows, highs, np.nan_to_num(means), np.where(variances > 0, np.sqrt(variances), 1))

    def apply(self, values: Floats) -> tuple[Floats, Floats]:
        """The transformed values, and each row's ln of the Jacobian."""
        found, jacobians = values + self.shifts, np.full(len(values), -np.log(self.scales).sum())
        if (is_gap := np.isnan(values)).any():
            jacobians = -(~is_gap @ np.log(self.scales))
        for power in set(self.powers.tolist()) - {1}:
            at = np.flatnonzero(self.powers == power)
            given, unit = found[:, at], np.sqrt(self.lows[at] * self.highs[at])
            inside = given.clip(self.lows[at], self.highs[at])
            logs = np.log(inside / unit)
            found[:, at] = unit * _box_cox(logs, power) + (given - inside) * np.exp((power - 1) * logs)
            jacobians += (power - 1) * np.nansum(logs, axis=1)
        found -= self.centres
        found /= self.scales
        return found, jacobians

    def slopes(self, values: Floats) -> Floats:
        """How fast each transformed column changes at these values."""
        with np.errstate(all="ignore"):
            ratios = (values + self.shifts).clip(self.lows, self.highs) / np.sqrt(self.lows * self.highs)
            return np.where(self.powers == 1, 1, ratios ** (self.powers - 1)) / self.scales

    def to_box_cox(self) -> tuple[Floats, Floats]:
        """The slopes and intercepts from these standardised values to Box and Cox's own, or for a power of 1 to x."""
        slopes, intercepts = np.ones(len(self.powers)), np.zeros(len(self.powers))
        for power in set(self.powers.tolist()) - {1}:
            at = np.flatnonzero(self.powers == power)
            unit = np.sqrt(self.lows[at] * self.highs[at])
            slopes[at], intercepts[at] = unit ** (power - 1), _box_cox(np.log(unit), power)
        return slopes * self.scales, intercepts + slopes * self.centres

    def undo(self, transformed: Floats) -> Floats:
        found = transformed * self.scales + self.centres
        for power in set(self.powers.tolist()) - {1}:
            at = np.flatnonzero(self.powers == power)
            given, unit = found[:, at], np.sqrt(self.lows[at] * self.highs[at])
            inside = (given / unit).clip(*(_box_cox(np.log(end[at] / unit), power) for end in (self.lows, self.highs)))
            logs = np.log1p(power * inside) / power if power else inside
            found[:, at] = unit * np.exp(logs) + (given - unit * inside) / np.exp((power - 1) * logs)
        return found - self.shifts


def shifts_of(values: Floats) -> Floats:
    """What makes each column positive: half its least positive value if it has zeros, and NaN if it has negatives."""
    lows = np.fmin.reduce(values)
    shifts = np.where(lows > 0, 0.0, np.nan)
    shifts[lows == 0] = np.min(values[:, lows == 0], axis=0, where=values[:, lows == 0] > 0, initial=np.inf) / 2
    return np.where(np.isfinite(shifts), shifts, np.nan)


def mean_and_variance(values: Floats, frequencies: Floats) -> tuple[Floats, Floats]:
    """Of each column's observed cells."""
    if np.isfinite(means := frequencies @ values / frequencies.sum()).all():
        return means, frequencies @ np.square(values - means) / frequencies.sum()
    with np.errstate(invalid="ignore"):
        sizes = frequencies @ ~np.isnan(values)
        means = frequencies @ np.nan_to_num(values) / sizes
        return means, frequencies @ np.square(np.nan_to_num(values - means, copy=False)) / sizes


def residuals(values: Floats, frequencies: Floats, labels: Labels) -> Floats:
    """The values less their component's mean, 0 for a gap, and weighted so that squares add up over observations."""
    weights, is_seen = (np.arange(labels.max() + 1)[:, None] == labels) * frequencies, ~np.isnan(values)
    filled = np.where(is_seen, values, 0)
    return (filled - (weights @ filled / (weights @ is_seen + 1e-300))[labels]) * (
        is_seen * np.sqrt(frequencies)[:, None]
    )


def best_powers(sample: Sample, labels: Labels, penalty: float) -> Floats:
    """The powers that make these components most like Gaussians of one covariance. Any but 1 costs `penalty`."""
    shifts, (n_rows, d) = shifts_of(sample.values), sample.values.shape
    if np.isnan(shifts).all():
        return np.ones(d)
    is_joint = 1 < d <= min(_MOST_JOINT_COLUMNS, (n_rows - labels.max()) / _ROWS_PER_COLUMN)
    costs = np.empty((len(POWERS), d))
    for at in block_slices(d, d if is_joint else _BLOCK_CELLS // n_rows + 1):
        values, is_fixed = sample.values[:, at], np.isnan(shifts[at])
        logs, sizes = np.log(np.where(is_fixed, 1, values + shifts[at])), sample.frequencies @ ~np.isnan(values)
        logs -= mean_and_variance(logs, sample.frequencies)[0]  # Over its geometric mean, the Jacobian is 1.
        curves = np.hstack([np.where(is_fixed, values, _box_cox(logs, power)) for power in POWERS])
        gaps = residuals(curves, sample.frequencies, labels)
        squares = np.einsum("ij,ij->j", gaps, gaps) + 1e-300
        costs[:, at] = sizes * np.log(squares.reshape(len(POWERS), -1)) + penalty * (POWERS != 1)[:, None]
    if not is_joint:
        return POWERS[costs.argmin(axis=0)]
    gaps /= np.sqrt(squares)
    return POWERS[_jointly(costs, gaps.T @ gaps, sample.n_obs)]


def _jointly(costs: Floats, correlations: Floats, n_obs: int) -> Labels:
    """One column at a time, from the best of a few starts: related columns may gain only from one power for all."""
    n_powers, d = costs.shape
    columns, costs = np.arange(d), costs.ravel()
    starts = [costs.reshape(-1, d).argmin(axis=0) * d + columns, *(columns + d * place for place in range(n_powers))]

    def cost(at: Labels) -> float:
        variances = np.linalg.eigvalsh(correlations[at][:, at])
        return costs[at].sum() + n_obs * np.log(variances).sum() if variances[0] > _EXACT / 10 else np.inf

    if cost(chosen := min(starts, key=cost)) == np.inf:
        return chosen // d
    precision, n_unchanged = np.linalg.inv(correlations[chosen][:, chosen]), 0
    for j in np.tile(columns, 5):
        with_others = correlations[j::d, chosen]
        pulls = with_others @ precision
        left = 1 - np.sum(pulls * with_others, axis=1) + np.square(pulls[:, j]) / precision[j, j]
        left = np.where((left > _EXACT) | (np.arange(j, len(costs), d) == chosen[j]), np.abs(left), np.inf)
        best = j + d * np.argmin(costs[j::d] + n_obs * np.log(left))
        if best != chosen[j]:
            chosen[j], n_unchanged = best, 0
            precision = np.linalg.inv(correlations[chosen][:, chosen])
        if (n_unchanged := n_unchanged + 1) == d:
            break
    return chosen // d


def products_of_columns(values: Floats, frequencies: Floats) -> dict[int, list[int]]:
    """The positive columns, such as ratios, whose logarithms follow from those of earlier ones, with their sources."""
    if len(values) < values.shape[1] + 10:
        return {}
    logs = residuals(np.log(values), frequencies, np.zeros(len(values), dtype=np.int32))
    logs /= np.linalg.norm(logs, axis=0) + 1e-300
    correlations, kept, found = logs.T @ logs, list[int](), {}
    for column in range(len(correlations)):
        slopes = np.linalg.solve(correlations[np.ix_(kept, kept)], correlations[kept, column])
        if kept and 1 - slopes @ correlations[kept, column] < _EXACT:
            found[column] = [source for source, slope in zip(kept, slopes, strict=True) if abs(slope) > 0.01]
        elif correlations[column, column]:
            kept.append(column)
    return found


def _box_cox(logs: Floats, power: float) -> Floats:
    return np.expm1(power * logs) / power if power else logs
