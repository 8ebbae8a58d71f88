"""Classification EM from many starts, recomputing only the clusters that change.

The starts of a count differ by a split or a merge, and after a step or two few rows still move. So each Gaussian
is held in a slot, with its distances from all rows and the sums of its own rows, and is looked up before anything
is computed. A mean, covariance or tail that would gain next to nothing is left as it is, which keeps it in its
slot. That is coordinate ascent, so the likelihood still never falls.
"""

import math

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.components import collapse, m_step
from bicpick.clustering.components.collapse import has_collapsed
from bicpick.clustering.components.gaussian import Constraints
from bicpick.clustering.components.m_step import EVERYTHING, in_given_axes, moments, t_constant
from bicpick.clustering.em import e_step
from bicpick.clustering.em.e_step import TILE, add_distances, add_linked_rows, add_scaled_squares, aligned, padded
from bicpick.clustering.em.iteration import Stopping
from bicpick.clustering.sample import Floats, Labels
from bicpick.numerics import matrices
from bicpick.numerics.matrices import whitener
from bicpick.runtime.jit import kernel

MOST_DISTANCES = 2_000_000  # Rows x clusters. The slots take twice as many numbers.

_CALLEES = (collapse, e_step, m_step, matrices)
# What is known of a slot. It is free unless LAST_STEP is the present one, and is kept longer if a start began with it.
_LOG_DET, _LAST_STEP, _LAST_START, _SUMMED_AT, _N_SUMMED, _SUMMED_TAIL, _DISTANCE_SUM, _VOLUME = range(8)


@kernel(calls=_CALLEES)
def best_partition(
    values: Floats,
    frequencies: Floats,
    n_obs: int,
    constraints: Constraints,
    stopping: Stopping,
    starts: Floats,
    cutoff: float,
    stop: NDArray[np.int64],
    ends: Floats,
) -> tuple[Floats, float, float, float]:
    """`Mixture.best_run` for hard assignments. The log-likelihood is NaN if no run got past the cutoff."""
    (n_rows, d), k, n_lines = values.shape, starts.shape[1], starts.shape[2]
    frame, shared, least_rows, floor, rounding = constraints
    n_tiles, is_pooled = (n_rows + TILE - 1) // TILE, shared == EVERYTHING and n_lines > 2
    # After the rows come their whitened values if all clusters share a matrix, and then the distances.
    tiles, room = aligned(n_tiles * (d + d * is_pooled + 2 * k)), aligned(2 * d + 8)
    standard, distances = tiles[n_tiles * d :], tiles[n_tiles * (d + d * is_pooled) :]
    _to_tiles(values, tiles)
    held, held_sums = np.zeros((2 * k + 1, n_lines, d + 1)), np.zeros((2 * k, n_lines + 1, d + 1))
    facts, precisions, whiteners = np.zeros((2 * k, 8)), np.zeros((2 * k, d)), np.zeros((2, n_lines - 1, d + 3))
    # Small arrays are stacked, since every further number of dimensions is compiled anew.
    sums, by_row, by_cluster = np.zeros((k, n_lines + 1, d + 1)), np.zeros((2, n_rows)), np.zeros((2, k))
    links, places = np.zeros((2, n_rows), np.int32), np.zeros((4, k), np.int32)
    slots, peaks, volumes = places[0], by_cluster[0], by_cluster[1]

    best, step, log_det = (starts[0], math.nan, 0.0, math.nan), 0, 0.0
    for number in range(len(starts)):
        due = accepted = in_given_axes(frame, shared, starts[number], starts[number], None)
        reached, gain = -math.inf, math.inf
        for cycle in range(stopping.most_cycles + 1):
            step += 1
            _look_up(due, held, facts, slots, step)
            for c in range(k):
                if slots[c] < 0:
                    slot = slots[c] = _free_slot(facts, step)
                    _hold(due[c], held[slot])
                    is_known = is_pooled and _has_same_covariance(due[c], held[-1])
                    if not is_known:
                        _hold(due[c], held[-1])  # The Gaussian that was whitened last.
                        log_det = whitener(due[c], whiteners[0], d)
                    facts[slot, _LOG_DET] = log_det
                    extra, own = _precisions(whiteners[0], rounding, precisions[slot]), distances[slot * n_tiles :]
                    if is_pooled:
                        _measure_whitened(tiles, standard, due[c, -1], whiteners, is_known, extra, own, n_rows)
                    else:
                        _measure(tiles, due, whiteners, c, extra, own, room, n_rows)
                if not cycle:
                    facts[slots[c], _LAST_START] = step
            if stop[0] or not _set_peaks(due, facts, slots, peaks):
                break
            _assign(distances, slots, peaks, due[0, 0, d], d, links[0], by_row[0], room)
            log_likelihood = _summarise(
                values, frequencies, due, places, peaks, links, by_row, facts, held_sums, sums, room, step
            )
            following = in_given_axes(frame, shared, moments(sums, due, rounding, shared), due, None)
            forgone = _keep_what_gains_little(following, due, precisions, slots, n_obs, shared, stopping.tolerance)
            for c in range(k):
                is_kept = _has_same_covariance(following[c], due[c])
                volumes[c] = facts[slots[c], _VOLUME] if is_kept else math.nan
            if math.isnan(log_likelihood) or has_collapsed(following, n_obs, least_rows, floor, frame, shared, volumes):
                if cutoff == -math.inf and reached > (-math.inf if math.isnan(best[1]) else best[1]):
                    best = accepted, reached, 0.0, gain  # The last sound partition is a last resort.
                reached = math.nan
                break
            for c in range(k):
                if _has_same_covariance(following[c], due[c]):
                    facts[slots[c], _VOLUME] = volumes[c]
            gain = forgone if _is_unchanged(following, due) else max(log_likelihood - reached, forgone)
            accepted, due, reached = due, following, log_likelihood
            if gain < stopping.tolerance or reached + stopping.patience * gain < cutoff:
                break
        ends[number] = reached if reached > -math.inf else math.nan
        if reached > cutoff:
            best, cutoff = (accepted, reached, 0.0, gain), reached + stopping.tolerance
    return best


@kernel(borrows=True)
def _to_tiles(values: Floats, tiles: Floats) -> None:
    n_rows, d = values.shape
    for row in range(n_rows):
        for i in range(d):
            tiles[row // TILE * d + i, row % TILE] = values[row, i]


@kernel(borrows=True)
def _hold(source: Floats, target: Floats) -> None:
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j]


@kernel(borrows=True)
def _has_same_covariance(first: Floats, second: Floats) -> bool:
    for i in range(len(first) - 1):
        for j in range(first.shape[1] - 1):
            if first[i, j] != second[i, j]:
                return False
    return True


@kernel(borrows=True)
def _is_same(first: Floats, second: Floats) -> bool:
    """Whether two Gaussians have the same mean and covariance."""
    for j in range(first.shape[1] - 1):
        if first[-1, j] != second[-1, j]:
            return False
    return _has_same_covariance(first, second)


@kernel(borrows=True)
def _is_unchanged(following: Floats, due: Floats) -> bool:
    for c in range(len(due)):
        if following[c, -1, -1] != due[c, -1, -1] or not _is_same(following[c], due[c]):
            return False
    return following[0, 0, -1] == due[0, 0, -1]


@kernel(borrows=True)
def _look_up(due: Floats, held: Floats, facts: Floats, slots: Labels, step: int) -> None:
    """Write each cluster's slot, or -1."""
    for c in range(len(due)):
        slots[c] = -1
        for slot in range(len(facts)):
            if (
                held[slot, -1, 0] == due[c, -1, 0]
                and 0 < facts[slot, _LAST_STEP] < step
                and _is_same(held[slot], due[c])
            ):
                slots[c], facts[slot, _LAST_STEP] = slot, step
                break


@kernel(borrows=True)
def _free_slot(facts: Floats, step: int) -> int:
    found, oldest = 0, math.inf
    for slot in range(len(facts)):
        if facts[slot, _LAST_STEP] < step and facts[slot, _LAST_START] < oldest:
            found, oldest = slot, facts[slot, _LAST_START]
    facts[found, _LAST_STEP], facts[found, _LAST_START], facts[found, _N_SUMMED] = step, 0, -1
    facts[found, _VOLUME] = math.nan
    return found


@kernel(borrows=True)
def _precisions(inverse: Floats, rounding: Floats, precisions: Floats) -> float:
    """Write the diagonal of the inverse covariance. Returns what rounding adds to a squared distance."""
    extra = 0.0
    for j in range(len(precisions)):
        total = 0.0
        for i in range(len(inverse)):
            total += inverse[i, j] * inverse[i, j]
        precisions[j], extra = total, extra + total * rounding[j]
    return extra


@kernel(reorder_sums=True, borrows=True, calls=_CALLEES)
def _measure(
    tiles: Floats, due: Floats, whiteners: Floats, c: int, extra: float, distances: Floats, room: Floats, n_rows: int
) -> None:
    """Write the squared distances from cluster `c`, whose whitener is the first."""
    d = due.shape[2] - 1
    for first in range(0, n_rows, TILE):
        tile, width = first // TILE, padded(min(TILE, n_rows - first))
        for r in range(width):
            distances[tile, r] = extra
        add_distances(tiles[tile * d : tile * d + d], due[c:], whiteners, 0, room[d + 2 :], distances[tile], width)


@kernel(reorder_sums=True, borrows=True, calls=_CALLEES)
def _measure_whitened(
    tiles: Floats,
    standard: Floats,
    mean: Floats,
    whiteners: Floats,
    is_known: bool,
    extra: float,
    distances: Floats,
    n_rows: int,
) -> None:
    """The same for a shared covariance: unless that `is_known`, the rows are whitened for all the clusters."""
    d, inverse, centre, ones = len(mean) - 1, whiteners[0], whiteners[1, 0], whiteners[1, 1]
    for i in range(d):
        centre[i], ones[i] = 0.0, 1.0
        for j in range(i + 1):
            centre[i] += inverse[i, j] * mean[j]
    for first in range(0, n_rows, TILE):
        tile, width = first // TILE, padded(min(TILE, n_rows - first))
        rows, whitened = tiles[tile * d : tile * d + d], standard[tile * d : tile * d + d]
        for i in range(0 if is_known else d):
            for j in range(0, i + 1, 4):
                w0, w1, w2, w3 = inverse[i, j], inverse[i, j + 1], inverse[i, j + 2], inverse[i, j + 3]
                x0, x1, x2, x3, z = rows[j], rows[min(j + 1, i)], rows[min(j + 2, i)], rows[min(j + 3, i)], whitened[i]
                for r in range(width):
                    z[r] = (z[r] if j else 0.0) + w0 * x0[r] + w1 * x1[r] + w2 * x2[r] + w3 * x3[r]
        for r in range(width):
            distances[tile, r] = extra
        add_scaled_squares(whitened, centre, ones, distances[tile], width)


@kernel(borrows=True, calls=_CALLEES)
def _set_peaks(due: Floats, facts: Floats, slots: Labels, peaks: Floats) -> bool:
    """Write each cluster's ln(proportion x density at the mean). False if the parameters describe no distribution."""
    d, tail = due.shape[2] - 1, due[0, 0, -1]
    constant = t_constant(1 / tail, d) if tail > 0 else -d / 2 * math.log(2 * math.pi)
    for c in range(len(due)):
        peaks[c] = math.log(due[c, -1, d]) + constant - facts[slots[c], _LOG_DET] / 2
        if not peaks[c] > -math.inf:
            return False
    return tail >= 0


@kernel(reorder_sums=True, borrows=True, calls=_CALLEES)
def _assign(
    distances: Floats, slots: Labels, peaks: Floats, tail: float, d: int, labels: Labels, own: Floats, room: Floats
) -> None:
    """Write each row's most probable cluster, as `classify` does, and its squared distance from that."""
    n_rows, least, chosen = len(labels), room[0], room[1]
    n_tiles = (n_rows + TILE - 1) // TILE
    for tile in range(n_tiles):
        first = tile * TILE
        width = padded(min(TILE, n_rows - first))
        for r in range(width):
            least[r], chosen[r] = math.inf, 0.0
        for c in range(len(slots)):
            slope = math.exp(2 * (peaks[0] - peaks[c]) * tail / (1 + tail * d)) if tail > 0 else 1.0
            level, squared = slope / tail if tail > 0 else -2 * peaks[c], distances[slots[c] * n_tiles + tile]
            for r in range(width):
                cost, best, holder = slope * squared[r] + level, least[r], chosen[r]
                least[r], chosen[r] = cost if cost < best else best, c if cost < best else holder
        for r in range(min(TILE, n_rows - first)):
            label = np.uint32(chosen[r])
            labels[np.uint32(first + r)] = label
            own[np.uint32(first + r)] = distances[np.uint32(slots[label] * n_tiles + tile), r]


@kernel(borrows=True, calls=_CALLEES)
def _summarise(
    values: Floats,
    frequencies: Floats,
    due: Floats,
    places: Labels,
    peaks: Floats,
    links: Labels,
    by_row: Floats,
    facts: Floats,
    held_sums: Floats,
    sums: Floats,
    room: Floats,
    step: int,
) -> float:
    """Write the `sums` of every cluster, or take them from its slot if its rows are the same.

    Returns the log-likelihood.
    """
    k, d, tail, total = len(due), values.shape[1], due[0, 0, -1], 0.0
    slots, heads, n_members, n_summed = places[0], places[1], places[2], places[3]
    labels, earlier, own, summed_at = links[0], links[1], by_row[0], by_row[1]
    for c in range(k):
        heads[c], n_members[c], n_summed[c] = -1, 0, 0
    for row in range(len(labels)):
        label = np.uint32(labels[row])
        earlier[row], heads[label] = heads[label], row
        n_members[label] += 1
        n_summed[label] += summed_at[row] == facts[np.uint32(slots[label]), _SUMMED_AT]
    for c in range(k):
        slot = slots[c]
        fact = facts[slot]
        if not (n_members[c] == n_summed[c] == fact[_N_SUMMED] and fact[_SUMMED_TAIL] == tail):
            fact[_SUMMED_AT], fact[_N_SUMMED], fact[_SUMMED_TAIL] = step * k + c, n_members[c], tail
            row = heads[c]
            while row >= 0:
                summed_at[row], row = step * k + c, earlier[row]
            fact[_DISTANCE_SUM] = add_linked_rows(values, frequencies, own, earlier, heads[c], due, c, room, sums)
            _hold(sums[c], held_sums[slot])
        else:
            _hold(held_sums[slot], sums[c])
        total += sums[c, 0, d] * peaks[c] - ((1 / tail + d) * sums[c, -1, 0] if tail > 0 else fact[_DISTANCE_SUM]) / 2
    return total


@kernel(reorder_sums=True, borrows=True)
def _keep_what_gains_little(
    following: Floats, due: Floats, precisions: Floats, slots: Labels, n_obs: int, shared: int, tolerance: float
) -> float:
    """Undo the changes that gain, to second order, less than their share of `tolerance`. Returns what that forgoes.

    It also turns the sizes into proportions.
    """
    k, n_lines, d, forgone = len(due), due.shape[1] - 1, due.shape[2] - 1, 0.0
    tail_gain = n_obs * d * (following[0, 0, d] - due[0, 0, d]) ** 2
    for c in range(k):
        size, precision, moved, reshaped = following[c, -1, d], precisions[slots[c]], 0.0, 0.0
        for j in range(d):
            moved += size / 2 * precision[j] * (following[c, -1, j] - due[c, -1, j]) ** 2
        for i in range(n_lines):
            for j in range(d):
                change = following[c, i, j] - due[c, i, j]
                reshaped += change * precision[i if n_lines > 1 else j] * change * precision[j]
        reshaped *= (n_obs / k if shared == EVERYTHING else size) / 4
        for i in range(n_lines + 1):
            for j in range(d if (reshaped if i < n_lines else moved) < tolerance / 3 / k else 0):
                following[c, i, j] = due[c, i, j]
        forgone += (moved if moved < tolerance / 3 / k else 0) + (reshaped if reshaped < tolerance / 3 / k else 0)
        following[c, -1, d] = size / n_obs
        if tail_gain < tolerance / 3:
            following[c, 0, d] = due[c, 0, d]
    return forgone + (tail_gain if tail_gain < tolerance / 3 else 0)
