"""Intervals for a mixture's parameters, from its fits to tables that were drawn from it."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from bicpick.clustering.bootstrap import quantities as kinds
from bicpick.clustering.bootstrap.quantities import Quantity, blocks, quantities
from bicpick.clustering.bootstrap.refitting import Refitter
from bicpick.clustering.bootstrap.replicates import Replicates
from bicpick.clustering.components.m_step import LEAST_DF, MOST_DF
from bicpick.clustering.em.mixture import Mixture, proportions
from bicpick.clustering.sample import Floats, Sample
from bicpick.clustering.table.product import Product, TableMixture
from bicpick.core.errors import BicpickError
from bicpick.runtime.progress import stage

SHARED, NOISE = "all", "noise"
_STREAM = 32
_MOST_NUMBERS = 2e7
_LARGEST_CORRECTION = 1.0  # In standard deviations.
_POISSON_SHAPE = 1e4
_FEW_ROWS = 10
_ORDER = [kinds.PROPORTION, kinds.MEAN, kinds.MEDIAN, kinds.COUNT_MEAN, kinds.PROBABILITY, kinds.VARIANCE]
_ORDER += [kinds.TAIL_DF, kinds.SHAPE, kinds.COVARIANCE]


def parameter_intervals(
    replicates: Replicates, refitter: Refitter, parameters: Floats, level: float, n_replicates: int
) -> tuple[pd.DataFrame, int]:
    """The table that `intervals` describes, and how many replicates failed."""
    models, component = [(refitter, parameters)], refitter.mixture.component
    if isinstance(component, Product) and (background := component.treatment.background):
        models.append((replace(refitter, mixture=TableMixture(background[0])), background[1]))
    estimates = [_lines(own.mixture, fitted) for own, fitted in models]
    if (size := sum(each.size for each in estimates)) * n_replicates > _MOST_NUMBERS:
        raise BicpickError(
            f"{n_replicates:,} replicates of {size:,} parameters are over the limit of {_MOST_NUMBERS:,.0f} numbers. "
            "Ask for fewer replicates or columns."
        )

    def of_replicate(sample: Sample, random: np.random.Generator) -> list[Floats | None]:
        return [_refitted(own, fitted, sample, random) for own, fitted in models]

    found = []
    with stage("Finding intervals", n_replicates) as advance:
        # A fitted variance already holds that of the rounding, which a second rounding would add again.
        for lines in replicates.each(of_replicate, parameters, n_replicates, (_STREAM,), is_rounded=False):
            found += [lines] if all(each is not None for each in lines) else []
            advance()
    if 2 * len(found) < n_replicates:
        raise BicpickError(
            f"In {n_replicates - len(found):,} of {n_replicates:,} replicates a component collapsed, so there are no "
            "sound intervals. Choose fewer components or a simpler family."
        )
    frames = [
        _frame(replicates, own.mixture, fitted, estimate, np.array([lines[place] for lines in found]), level)
        for place, ((own, fitted), estimate) in enumerate(zip(models, estimates, strict=True))
    ]
    frames[1:] = [frame[frame["parameter"] != kinds.PROPORTION].assign(component=SHARED) for frame in frames[1:]]
    frame = pd.concat(frames).sort_values("parameter", key=lambda names: names.map(_ORDER.index), kind="stable")
    return frame.reset_index(drop=True), n_replicates - len(found)


def _lines(mixture: Mixture, parameters: Floats) -> Floats:
    """Shape (components, quantities), with the proportion first."""
    return np.column_stack([proportions(parameters), *(each.values for each in blocks(mixture.component, parameters))])


def _refitted(refitter: Refitter, truth: Floats, sample: Sample, random: np.random.Generator) -> Floats | None:
    """From the truth, and by a merge and a split, as a search could have ended at another optimum."""
    mixture, starts = refitter.mixture, [refitter.mixture.as_start(truth, sample)]
    if len(truth) > 1 and (fewer := refitter.quick(refitter.merged(truth, sample, 1), sample)):
        starts += refitter.starts(sample, refitter.grown(fewer.parameters, sample, random))
    if (found := refitter.converged(starts, sample)) is None:
        return None
    return _lines(mixture, found.parameters)[matched(mixture, truth, found.parameters, sample)]


def matched(mixture: Mixture, parameters: Floats, others: Floats, sample: Sample) -> NDArray[np.intp]:
    """The order of the `others` in which their components share the most rows with those of `parameters`."""
    from scipy.optimize import linear_sum_assignment  # It is slow to import.

    mine, theirs = map(partial(_memberships, mixture, sample), (parameters, others))
    return linear_sum_assignment(mine * sample.frequencies @ theirs.T, maximize=True)[1]


def _memberships(mixture: Mixture, sample: Sample, parameters: Floats) -> Floats:
    joint = np.hstack([joint for _, joint in mixture.log_joint(parameters, sample.values)])
    shares = np.exp(joint - joint.max(axis=0))
    return shares[:-1] / shares.sum(axis=0)


def _frame(
    replicates: Replicates, mixture: Mixture, parameters: Floats, estimates: Floats, found: Floats, level: float
) -> pd.DataFrame:
    """`found` has shape (replicates, components, quantities)."""
    data, count = replicates.data, len(parameters)
    named = pd.DataFrame(
        [Quantity(kinds.PROPORTION), *quantities(mixture.component, parameters, data.columns)], dtype=object
    )
    # The observations behind each estimate: the component's that have the cell, or for a proportion all.
    seen = _memberships(mixture, data.sample, parameters) * data.sample.frequencies @ ~np.isnan(data.sample.values)
    sizes = np.column_stack([seen, np.full(count, data.n_obs)])[:, named["field"].astype(int)]
    may_be_shared = named["parameter"].isin([kinds.VARIANCE, kinds.COVARIANCE, kinds.TAIL_DF, kinds.SHAPE])
    is_shared = may_be_shared.to_numpy() & np.isclose(found, found[:, :1], 1e-9, 0).all(axis=(0, 1))
    places, components = np.nonzero(~is_shared[:, None] | (np.arange(count) == 0))
    names = [
        SHARED if count > 1 and is_shared[place] else c for place, c in zip(places, components.tolist(), strict=True)
    ]
    frame = named.iloc[places].assign(
        component=np.array(names, dtype=object), estimate=estimates[components, places], size=sizes[components, places]
    )
    draws = found[:, components, places]
    if replicates.box is not None:
        noise = frame[:1].assign(component=NOISE, estimate=max(1 - estimates[:, 0].sum(), 0))
        frame = pd.concat([frame, noise])
        draws = np.column_stack([draws, np.maximum(1 - found[..., 0].sum(axis=1), 0)])
    return _with_intervals(frame, draws, level)


def _with_intervals(frame: pd.DataFrame, draws: Floats, level: float) -> pd.DataFrame:
    """Percentiles, corrected for bias (Efron 1982) except where a parameter has an end that estimates pile up on."""
    kind, estimates, sizes = (frame[name].to_numpy() for name in ("parameter", "estimate", "size"))
    is_share, is_count = np.isin(kind, [kinds.PROPORTION, kinds.PROBABILITY]), kind == kinds.COUNT_MEAN
    is_bounded, z = is_share | is_count | np.isin(kind, [kinds.TAIL_DF, kinds.SHAPE]), ndtri((1 + level) / 2)
    bias = ndtri(np.mean(draws < estimates, axis=0)).clip(-_LARGEST_CORRECTION, _LARGEST_CORRECTION) * ~is_bounded
    ranks = ndtr(2 * bias + [[-z], [z]]) * (len(draws) + 1) - 1
    ends = np.rint(ranks).clip(0, len(draws) - 1).astype(np.intp)
    lower, upper = np.take_along_axis(np.sort(draws, axis=0), ends, axis=0)

    # Near 0 or 1 the replicates vary too little. Nothing is surer than if each row's component were known.
    sizes, is_counted = np.maximum(sizes, 1e-9), is_share | is_count
    rates = np.where(is_counted, estimates, 0)
    variances = np.maximum(rates * (1 - is_share * rates), 0) / sizes
    centres, halves = rates + z**2 / (2 * sizes), z * np.sqrt(variances + (z / (2 * sizes)) ** 2)
    least, most = (np.array([centres - halves, centres + halves]) / (1 + is_share * z**2 / sizes)).clip(0)  # Wilson.
    n_rarer = np.where(is_counted, np.where(is_share, np.minimum(rates, 1 - rates), rates) * sizes, np.inf)
    lower = np.fmin.reduce([lower, estimates, np.where(n_rarer < _FEW_ROWS, least, np.nan)])
    upper = np.fmax.reduce([upper, estimates, np.where(n_rarer < _FEW_ROWS, most, np.nan)])

    at_boundary = n_rarer < 0.5
    at_boundary |= (kind == kinds.TAIL_DF) & ((lower < 1.001 * LEAST_DF) | (upper > 0.999 * MOST_DF))
    at_boundary |= (kind == kinds.SHAPE) & (upper > _POISSON_SHAPE)
    offsets = frame["offset"].to_numpy(float)
    frame = frame[["parameter", "component", "column", "level", "other_column", "power"]].astype({"power": float})
    frame = frame.assign(
        estimate=estimates + offsets,
        std_error=draws.std(axis=0, ddof=1),
        lower=lower + offsets,
        upper=np.where(is_share, np.minimum(upper, 1), upper) + offsets,
        at_boundary=at_boundary,
    )
    # A lone component's proportion is no parameter.
    return frame[(kind != kinds.PROPORTION) | (np.sum(kind == kinds.PROPORTION) > 1)]
