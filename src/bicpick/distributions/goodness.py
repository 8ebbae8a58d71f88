"""Does even the winner fit? It is set against itself with freely reweighted bins.

Under the right model, values mapped through its distribution function are uniform. A rounded or censored
value maps to an interval, so one likelihood-ratio test covers every kind of row.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bicpick.distributions.sample import Tally, UnivariateSample
from bicpick.numerics.special import Floats

SIGNIFICANCE = 0.005
LEAST_LOSS = 0.005  # Nats per observation. A misfit below this is invisible in a plot, however certain it is.

_LEAST_PER_BIN = 4
_MOST_STRADDLERS = 4096


@dataclass(frozen=True)
class Goodness:
    """`loss` is the log-likelihood per observation that reweighted bins gain, beyond what chance gives them.

    `p_value` is approximate and errs towards large. Both are None where the sample is too small to tell.
    """

    p_value: float | None
    loss: float | None

    @property
    def poor(self) -> bool:
        return self.p_value is not None and self.p_value < SIGNIFICANCE and (self.loss or 0) > LEAST_LOSS


def goodness_of_fit(model: Any, n_params: float, sample: UnivariateSample) -> Goodness:
    lower, upper, counts = as_intervals(sample).bounds()
    with np.errstate(all="ignore"):
        lower_share = model.cdf(lower)
        upper_share, is_wide = lower_share.copy(), upper > lower
        upper_share[is_wide] = model.cdf(upper[is_wide])
    n_obs, p_values, losses = counts.sum(), [], []
    n_cells = np.unique(np.r_[0, lower_share, upper_share, 1]).size - 1 if counts.size < 100 else np.inf
    for edges in _binnings(n_obs):
        gain = _gain(lower_share, upper_share, counts, edges)
        # Estimating from unbinned rows takes away somewhat less than one degree of freedom per parameter.
        freedom = max(min(edges.size - 1, n_cells) - 1 - n_params / 2, 1)
        p_values.append(special.chdtrc(freedom, 2 * gain))
        losses.append(max(gain - freedom / 2, 0) / n_obs)
    if not p_values or np.isnan(p_values).any():
        return Goodness(None, None)
    return Goodness(float(min(min(p_values) * len(p_values), 1)), float(max(losses)))


def as_intervals(sample: UnivariateSample) -> Tally:
    """The rows with each tied value spread over what rounds to it, so that rounding is no misfit.

    That is halfway to each neighbour, unless the way is a hole in the data and not a coarser step.
    """
    rows = sample.rows
    if rows.exact.size < 2 or rows.exact_counts.max() == 1:
        return rows
    gaps = np.pad(np.diff(rows.exact), 2, mode="edge")
    gaps[[0, -1]] = 0
    nearest, untied = np.minimum(gaps[1:-2], gaps[2:-1]), rows.grid_step
    sides = (gaps[1:-2], gaps[:-3]), (gaps[2:-1], gaps[3:])
    widths = [np.where(gap < 1.2 * beyond, gap, nearest) for gap, beyond in sides]
    below, above = np.pad(np.where(rows.exact_counts > 1, widths, untied), [(0, 0), (0, rows.lower.size)])
    lower, upper, counts = rows.bounds()
    return Tally.tallied(lower - below / 2, upper + above / 2, counts)


def _binnings(n_obs: float) -> list[Floats]:
    """Equal bins at several resolutions for the body, and ever finer ones for the tails."""
    binnings = [np.linspace(0, 1, n_bins + 1) for n_bins in (5, 10, 20, 40) if n_obs >= _LEAST_PER_BIN * n_bins]
    tail = 0.5 ** np.arange(2, min(np.log2(n_obs / _LEAST_PER_BIN), 12))
    if tail.size > 2:
        binnings.append(np.r_[0, tail[::-1], 0.5, 1 - tail, 1])
    return binnings


def _gain(lower: Floats, upper: Floats, counts: Floats, edges: Floats) -> float:
    """The log-likelihood of the best histogram on [0, 1] over that of the uniform, by EM."""
    widths, n_obs = np.diff(edges), counts.sum()
    first, last = np.searchsorted(edges[1:-1], lower, "right"), np.searchsorted(edges[1:-1], upper, "left")
    straddles = last > first
    inside = np.bincount(first[~straddles], counts[~straddles], widths.size)
    lower, upper, counts = lower[straddles], upper[straddles], counts[straddles]
    if counts.size > _MOST_STRADDLERS:
        # Rows that start in one bin and end in another are pooled, at their mean ends.
        fine = np.union1d(edges, np.linspace(0, 1, 41))
        pools = np.searchsorted(fine, lower, "right") * (fine.size + 1) + np.searchsorted(fine, upper)
        totals, *sums = (np.bincount(pools, counts * column) for column in (1, lower, upper))
        counts = totals[totals > 0].astype(np.float64)
        lower, upper = (column[totals > 0] / counts for column in sums)
    shares = np.diff(np.clip(edges, lower[:, None], upper[:, None]), axis=1) / (upper - lower)[:, None]
    densities, gain = np.ones(widths.size), 0.0
    for _ in range(300):
        densities = (inside + densities * ((counts / (shares @ densities)) @ shares)) / (n_obs * widths)
        previous, gain = gain, special.xlogy(inside, densities).sum() + counts @ np.log(shares @ densities)
        if gain - previous < 1e-3 + 1e-7 * n_obs:
            break
    return max(gain, 0.0)
