"""The rival of latent classes: items that depend on one continuous, standard normal trait.

Each level of an item has the logit `slope * trait + intercept`. With a slope for every level this is the nominal
model (Bock 1972). An ordered item's slopes are 0, 1, 2, ... times one number, which is the generalised partial
credit model (Muraki 1992). For two levels both are the two-parameter logistic.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import minimize

from bicpick.clustering.sample import Floats, Sample
from bicpick.runtime.workers import block_slices, random_stream

_REACH = 7.0  # Of the quadrature, in standard deviations.
_WIDEST = 0.4  # The spacing of its nodes.
_FINEST, _FINEST_ON_MANY, _MANY_ROWS = 0.008, 0.025, 500  # Separation asks for ever more, and gets what is affordable.
_PSEUDO_COUNT = 1e-5  # Of each level. It keeps the parameters finite under separation, and for a level never seen.
_BLOCK_ROWS, _START_ROWS = 1_024, 3_000
_N_STARTS, _POWER_STEPS = 3, 20
_FIRST_STEPS, _STEPS, _MOST_ROUNDS = 6, 30, 15
_LEAST_GAIN, _LEAST_ROUND_GAIN = 1e-5, 1e-2  # In log-likelihood: of a step, and of a round of them.


@dataclass(frozen=True, eq=False)
class TraitModel:
    """`coefficients` has a slope and an intercept for each level of each item in turn. It holds no rows.

    The trait is integrated out over evenly spaced nodes, `spacing` apart.
    """

    n_levels: NDArray[np.intp]
    coefficients: Floats
    spacing: float = _WIDEST

    def log_likelihood(self, block: Sample) -> float:
        """Of rows of level codes, in which NaN is a missing answer."""
        return sum(self.posterior(answers)[0] for answers in _answers(block, self.n_levels))

    @cached_property
    def nodes(self) -> Floats:
        half = math.ceil(_REACH / self.spacing)
        return np.arange(-half, half + 1, dtype=np.float64) * self.spacing

    @cached_property
    def log_weights(self) -> Floats:
        return -(self.nodes**2) / 2 - math.log(np.exp(-(self.nodes**2) / 2).sum())

    @cached_property
    def curves(self) -> tuple[Floats, Floats]:
        """At each node: the probability of each level, and ln of each item's normalising sum."""
        logits, firsts = self.coefficients[:, :1] * self.nodes + self.coefficients[:, 1:], _firsts(self.n_levels)
        peaks = np.maximum.reduceat(logits, firsts)
        odds = np.exp(logits - peaks.repeat(self.n_levels, axis=0))
        totals = np.add.reduceat(odds, firsts)
        return odds / totals.repeat(self.n_levels, axis=0), peaks + np.log(totals)

    def posterior(self, answers: "_Answers") -> tuple[float, Floats]:
        """The log-likelihood, and each row's frequency shared among the nodes.

        A row's answers bear on the trait only through the sum of their slopes, so no step costs rows x items x nodes.
        """
        log_sums = self.curves[1]
        joint = np.outer(answers.chosen @ self.coefficients[:, 0], self.nodes)
        joint += self.log_weights - log_sums.sum(axis=0)
        joint[answers.incomplete] += answers.missing @ log_sums
        peaks = joint.max(axis=1)
        joint -= peaks[:, None]
        totals = np.exp(np.maximum(joint, -100, out=joint), out=joint).sum(axis=1)
        joint *= (answers.frequencies / totals)[:, None]
        return float(answers.frequencies @ (peaks + np.log(totals)) + answers.counts @ self.coefficients[:, 1]), joint

    def refined(self, finest: float) -> "TraitModel":
        """With nodes closer together than the narrowest posterior's standard deviation, however many the items."""
        slopes, shares, firsts = self.coefficients[:, :1], self.curves[0], _firsts(self.n_levels)
        information = (shares * slopes**2).sum(axis=0) - np.square(np.add.reduceat(shares * slopes, firsts)).sum(axis=0)
        # A step in a curve can hide between two nodes.
        steepness = np.maximum.reduceat(slopes, firsts) - np.minimum.reduceat(slopes, firsts)
        precision = 1 + max(information.max(), steepness.max() ** 2 / 4)
        spacing = float(np.clip(0.8 / math.sqrt(precision), finest, _WIDEST))
        # Such a step would be stuck where the coarser nodes left it, so it is flattened until it can slide.
        excess = np.maximum(steepness * spacing / 2, 1).repeat(self.n_levels, axis=0) if spacing < self.spacing else 1
        return TraitModel(self.n_levels, self.coefficients / excess, spacing)


class TraitFit(NamedTuple):
    log_likelihood: float
    n_params: int
    model: TraitModel


def fit_trait(sample: Sample, n_levels: Sequence[int], is_ordered: Sequence[bool]) -> TraitFit:
    """Marginal maximum likelihood. `sample.values` holds level codes from 0, with NaN for a missing answer.

    The likelihood is that of the rows' patterns, without a multinomial coefficient, as for latent classes. Where
    a slope runs to infinity, the nodes limit its accuracy: on a thousand rows, to about one unit.
    """
    levels = np.array(n_levels, np.intp)
    designs = [_design(count, ordered) for count, ordered in zip(levels, is_ordered, strict=True)]
    if not (n_params := sum(design.shape[1] for design in designs)):
        return TraitFit(0.0, 0, TraitModel(levels, np.zeros((len(levels), 2))))
    few = sample.drawn(_START_ROWS, random_stream(0))
    blocks = _answers(few, levels)
    # Items that measure several things have a maximum for each.
    runs = [_improved(start, blocks, designs, _FIRST_STEPS) for start in _starts(blocks, levels, is_ordered)]
    model = max(runs, key=lambda run: run[1])[0]
    blocks = blocks if few is sample else _answers(sample, levels)
    for _ in range(_MOST_ROUNDS):
        model, _, gain = _improved(model, blocks, designs, _STEPS)
        if gain < _LEAST_ROUND_GAIN:
            break
    return TraitFit(sum(model.posterior(answers)[0] for answers in blocks), n_params, model)


class _Answers(NamedTuple):
    """A block of rows. `chosen` marks their levels, and `missing` the items that the `incomplete` rows lack."""

    chosen: Any
    by_level: Any
    incomplete: NDArray[np.intp]
    missing: Floats
    frequencies: Floats
    counts: Floats


def _firsts(n_levels: NDArray[np.intp]) -> NDArray[np.intp]:
    return np.cumsum(n_levels) - n_levels


def _answers(sample: Sample, n_levels: NDArray[np.intp]) -> list[_Answers]:
    blocks = []
    for block in map(sample.take, block_slices(len(sample), _BLOCK_ROWS)):
        is_given = ~np.isnan(block.values)
        places = (block.values + _firsts(n_levels))[is_given].astype(np.int32)
        ends = np.r_[0, is_given.sum(axis=1).cumsum()].astype(np.int32)
        chosen = sparse.csr_array((np.ones(len(places)), places, ends), shape=(len(block), n_levels.sum()))
        incomplete = np.flatnonzero(~is_given.all(axis=1))
        missing, counts = 1.0 - is_given[incomplete], chosen.T @ block.frequencies
        blocks.append(_Answers(chosen, chosen.T, incomplete, missing, block.frequencies, counts))
    return blocks


def _design(n_levels: int, is_ordered: bool) -> Floats:
    """From an item's free parameters to its levels' slopes and intercepts, in turn."""
    if not is_ordered or n_levels == 1:
        return np.eye(2 * n_levels)[:, 2:]
    return np.column_stack([np.kron(np.arange(n_levels), [1, 0]), np.eye(2 * n_levels)[:, 3::2]])


def _starts(blocks: list[_Answers], n_levels: NDArray[np.intp], is_ordered: Sequence[bool]) -> list[TraitModel]:
    """One along each of the first axes of a correspondence analysis, which finds the reversed items too."""
    chosen, frequencies = sparse.vstack([b.chosen for b in blocks]), np.concatenate([b.frequencies for b in blocks])
    firsts, counts = _firsts(n_levels), (chosen.T @ frequencies + _PSEUDO_COUNT)[:, None]

    def item_totals(values: Floats) -> Floats:
        return np.add.reduceat(counts * values, firsts).repeat(n_levels, axis=0)

    def centred(values: Floats) -> Floats:
        return values - item_totals(values) / item_totals(np.ones(1))

    codes, is_linear = centred(np.indices(counts.shape, np.float64)[0]), np.repeat(is_ordered, n_levels)[:, None]
    slopes = centred(random_stream(0).normal(size=(len(counts), _N_STARTS)))
    roots = np.sqrt(frequencies)[:, None]
    for _ in range(_POWER_STEPS):  # Rows get the sum of their levels' scores, and levels the mean of their rows'.
        scores = np.linalg.qr(roots * (chosen @ slopes))[0] * roots * math.sqrt(frequencies.sum())
        slopes = centred(chosen.T @ scores / counts)
        slopes = np.where(is_linear, codes * item_totals(codes * slopes) / (item_totals(codes**2) + 1e-12), slopes)
    return [TraitModel(n_levels, np.column_stack([axis, np.log(counts[:, 0]) - axis**2 / 2])) for axis in slopes.T]


def _score(model: TraitModel, blocks: list[_Answers]) -> tuple[float, Floats, Floats]:
    """The log-likelihood with the pseudo-counts, its gradient, and the expected answers to each item at each node."""
    shares, log_sums = model.curves
    at_nodes = _PSEUDO_COUNT * np.outer(model.n_levels, np.exp(model.log_weights))
    total = _PSEUDO_COUNT * model.coefficients[:, 1].sum() - np.vdot(at_nodes, log_sums)
    observed = np.tile([0, _PSEUDO_COUNT], (len(shares), 1))
    for answers in blocks:
        log_likelihood, posterior = model.posterior(answers)
        total += log_likelihood
        at_nodes += posterior.sum(axis=0) - answers.missing.T @ posterior[answers.incomplete]
        observed += np.column_stack([answers.by_level @ (posterior @ model.nodes), answers.counts])
    expected = (shares * at_nodes.repeat(model.n_levels, axis=0)) @ np.vander(model.nodes, 2)
    return total, (observed - expected).ravel(), np.maximum(at_nodes, 0)


def _improved(
    model: TraitModel, blocks: list[_Answers], designs: list[Floats], n_steps: int
) -> tuple[TraitModel, float, float]:
    """Some quasi-Newton steps. Returns the model, its log-likelihood and the gain.

    They are taken in units of the information that each item would have if the trait were known. So the first is
    much like a step of EM, and the rest learn the few directions in which EM is slow. The slowest, a shift of the
    whole trait, is a direction of its own.
    """
    model = model.refined(_FINEST if sum(len(b.frequencies) for b in blocks) < _MANY_ROWS else _FINEST_ON_MANY)
    before, first_gradient, at_nodes = _score(model, blocks)
    powers, units = np.vander(model.nodes, 2), []
    curves = np.split(model.curves[0], _firsts(model.n_levels)[1:])
    for design, shares, weights in zip(designs, curves, at_nodes, strict=True):
        means = (shares[:, None] * powers.T).reshape(len(design), -1)
        information = -(means * weights) @ means.T
        level = np.arange(len(shares))
        information.reshape(len(level), 2, -1, 2)[level, :, level] += ((means * weights) @ powers).reshape(-1, 2, 2)
        root = np.linalg.cholesky(design.T @ information @ design + _PSEUDO_COUNT * np.eye(design.shape[1]))
        units.append(np.linalg.solve(root, design.T))
    shift = np.kron(model.coefficients[:, 0], [0, 1]) / math.sqrt(sum(b.frequencies.sum() for b in blocks))
    to_steps = sparse.vstack([sparse.block_diag(units), sparse.csr_array(shift[None])], "csr")
    from_steps = to_steps.T

    def moved(step: Floats) -> TraitModel:
        return replace(model, coefficients=model.coefficients + (from_steps @ step).reshape(-1, 2))

    def loss(step: Floats) -> tuple[float, Floats]:
        total, gradient = _score(moved(step), blocks)[:2] if step.any() else (before, first_gradient)
        return -total, -(to_steps @ gradient)

    options = {"maxiter": n_steps, "maxcor": n_steps, "ftol": _LEAST_GAIN / max(abs(before), 1), "gtol": 1e-3}
    found = minimize(loss, np.zeros(to_steps.shape[0]), jac=True, method="L-BFGS-B", options=options)
    return moved(found.x), -found.fun, -found.fun - before
