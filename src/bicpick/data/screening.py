"""What a table's values say about it: heaps on one value, copied rows, columns made from others.

Each answer is the same for rows with `frequencies` as for those rows repeated, in any order.
"""

import numpy as np

from bicpick.data.levels import Floats, common_levels, is_float32, middle, observed, tally
from bicpick.runtime.workers import block_slices

_HEAP_SHARE = 0.05
_LONGEST_RATING_SCALE = 7
_MOST_TALLIED_ROWS = 20_000
_FAR = 8  # In typical distances from the middle of a column.


def heaped_share(values: Floats, frequencies: Floats | None = None) -> tuple[float, float] | None:
    """A value that is far commoner than those beside it, or a floor or ceiling, and the share of rows that hold it."""
    values, frequencies = observed(values, frequencies)
    if not _may_have_heap(values, frequencies):
        return None
    levels, counts = tally(values, frequencies)
    if len(levels) <= _LONGEST_RATING_SCALE:
        return None
    top = int(counts.argmax())
    beside = np.concatenate([counts[max(top - 2, 0) : top], counts[top + 1 : top + 3]])
    heaps = [top] if len(levels) >= 20 and counts[top] >= 5 * beside.max() else []
    if np.sum(common_levels(counts) & (counts > 1)) > _LONGEST_RATING_SCALE:
        heaps += [end for end, inwards in ((0, counts), (-1, counts[::-1])) if _is_piled_up(inwards)]
    heap = max(heaps, key=counts.__getitem__, default=None)
    if heap is None or counts[heap] < max(10, _HEAP_SHARE * counts.sum()):
        return None
    return float(levels[heap]), float(counts[heap] / counts.sum())


def _may_have_heap(values: Floats, frequencies: Floats | None) -> bool:
    """Spares a long column its sort. A heap is expected in 100 draws, and missed with a chance under 1e-22."""
    n_draws = int(100 / _HEAP_SHARE * (1 if frequencies is None else frequencies.max() / frequencies.mean()))
    if len(values) < 10 * n_draws:
        return True
    drawn = np.sort(values[np.random.default_rng(0).integers(len(values), size=n_draws)])
    return bool(np.any(drawn[15:] == drawn[:-15]))


def _is_piled_up(counts: Floats) -> bool:
    """Whether the first count is well above the trend of the next four, which Poisson or geometric counts never are."""
    near, far = counts[1:3].sum(), counts[3:5].sum()
    excess = np.log(counts[0] / (near / 2 * max(near / far, 1) ** 0.75))
    standard_error = np.sqrt(1 / counts[0] + 1.75**2 / near + 0.75**2 / far)
    return bool(counts[0] > 1.7 * near / 2 and excess > max(np.log(1.5), 2.3 * standard_error))


def copied_share(values: Floats, frequencies: Floats | None = None) -> float | None:
    """The share of rows that repeat another, if many rows do and the columns are too fine for that to be chance."""
    values, frequencies = observed(values, frequencies)
    n_obs, n_levels = len(values) if frequencies is None else frequencies.sum(), np.unique(values[:, 0]).size
    if n_obs - n_levels < n_levels / 10:  # Too few ties in one column for enough rows to repeat.
        return None
    hashes = np.concatenate([_row_hashes(values[rows]) for rows in block_slices(len(values))])
    distinct, counts = tally(hashes, frequencies)
    n_rows, n_repeated = len(distinct), np.sum(counts > 1)
    if n_rows < 20 or n_repeated < max(10, n_rows / 10):
        return None
    chosen = np.flatnonzero(hashes <= distinct[:_MOST_TALLIED_ROWS][-1])
    sample = values[chosen[np.unique(hashes[chosen], return_index=True)[1]]]
    shares = [tally(column)[1] / len(sample) for column in sample.T]
    log_cells, log_chance = sum(np.log(len(s)) for s in shares), sum(np.log(s @ s) for s in shares)
    nearly_all_repeat = n_repeated > 0.9 * n_rows and log_cells > np.log(5 * n_rows)
    # Clusters and correlation make chance repeats commoner than independent columns would, hence the margin.
    beyond_chance = log_chance + np.log(50 * n_rows**2 / 2) < np.log(n_repeated)
    return float(1 - n_rows / n_obs) if nearly_all_repeat or beyond_chance else None


def _row_hashes(values: Floats) -> np.ndarray:
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # Adding 0 turns -0.0 into 0.0.
    bits ^= bits >> np.uint64(32)  # Round numbers differ only in their high bits.
    return bits @ (np.random.default_rng(0).integers(2**64, size=values.shape[1], dtype=np.uint64) | np.uint64(1))


def dependent_columns(values: Floats, frequencies: Floats | None = None) -> dict[int, list[int]]:
    """Columns that are linear functions of earlier ones, to the precision in which they were held, with their sources.

    No column may be constant. Pass the values as recorded: centring hides their precision.
    """
    values, frequencies = observed(np.asarray(values, dtype=np.float64), frequencies)
    # A relation holds in every row, so some of the rows can rule it out.
    stride = len(values) // max(4_096, 4 * values.shape[1])
    if (stride > 1 and _are_clearly_independent(values[::stride].copy())) or _are_clearly_independent(values):
        return {}
    n_obs, n_columns = len(values) if frequencies is None else frequencies.sum(), values.shape[1]
    columns, noise = _standardised(values, frequencies)
    gram = columns @ columns.T if frequencies is None else (columns * frequencies) @ columns.T
    norms = np.sqrt(np.diag(gram))
    correlation = gram / np.outer(norms, norms)
    # With as many columns as rows, the later ones are dependent by necessity: look for copies only.
    copies_only = n_obs < n_columns + 3
    factor = np.zeros((n_columns, n_columns))
    kept: list[int] = []
    dependent = {}
    for column in range(n_columns):
        if copies_only:
            sources = [other for other in kept if abs(correlation[column, other]) > 1 - 1e-9][:1] if n_obs > 3 else []
        else:
            remainder = correlation[column:, column] - factor[column:, :column] @ factor[column, :column]
            sources = kept if remainder[0] < 1e-5 else []
        if sources:
            weights = np.zeros(n_columns)
            weights[sources] = np.linalg.lstsq(correlation[np.ix_(sources, sources)], correlation[sources, column])[0]
            weights[column] = -1
            worst = np.abs(weights / norms @ columns).max()
            if worst <= noise @ np.abs(weights / norms):
                least = max(1e-6, min(worst * np.sqrt(n_obs), 1e-2))
                dependent[column] = [source for source in sources if abs(weights[source]) > least]
                continue
        if not copies_only and remainder[0] > 1e-14:
            factor[column:, column] = remainder / np.sqrt(remainder[0])
        kept.append(column)
    return dependent


def _are_clearly_independent(values: Floats) -> bool:
    """Whether every combination of the columns varies by more than rounding to single precision could explain."""
    gram, sums = np.zeros((values.shape[1],) * 2), np.zeros(values.shape[1])
    for rows in block_slices(len(values), 4096):  # Each block is still in the cache for its sums.
        gram += values[rows].T @ values[rows]
        sums += np.ones(rows.stop - rows.start) @ values[rows]
    try:
        np.linalg.cholesky(gram - np.outer(sums, sums / len(values)) - np.diag(1e-11 * len(gram) * np.diag(gram)))
    except np.linalg.LinAlgError:
        return False
    return True


def _standardised(values: Floats, frequencies: Floats | None) -> tuple[Floats, Floats]:
    """The columns as rows, centred and scaled, and the most that rounding can have moved a value in each.

    Far rows are shrunk, intercept and all. That keeps every linear relation, and a fill value cannot swamp the rest.
    """
    columns, noise, distance = values.T.copy(), np.empty(values.shape[1]), np.full(len(values), float(_FAR))
    for j, column in enumerate(columns):
        levels = np.unique(column)
        centre, spread = middle(levels)
        noise[j] = (2.0**-22 if is_float32(levels) else 2.0**-46) * (abs(centre) / spread + _FAR) + 1e-10
        column -= centre
        column /= spread
        np.maximum(distance, np.abs(column), out=distance)
    intercept = _FAR / distance
    weighted = intercept if frequencies is None else intercept * frequencies
    for column in columns:
        column *= intercept
        column -= intercept * (column @ weighted / (intercept @ weighted))
    return columns, noise
