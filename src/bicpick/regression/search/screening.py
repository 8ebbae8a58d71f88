"""The search among generalised linear models on a Dask table.

The model with every term is fitted to all rows. The quadratic expansion of the likelihood there stands in for
any model not yet fitted, so the usual search needs no rows. Its contenders are then fitted, and it is repeated.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, counted
from bicpick.regression import gram_schmidt
from bicpick.regression.design.aliasing import scaled_columns
from bicpick.regression.design.qr_factor import triangular
from bicpick.regression.fitters import glm
from bicpick.regression.fitters.base import Fits, GlmFitter, WorkingModel
from bicpick.regression.fitters.glm_passes import ExactFit, PartitionedGlm
from bicpick.regression.model_space import Floats, Masks
from bicpick.regression.search.problem import Problem, ScoreCache, pack, unpack
from bicpick.regression.search.strategy import ENUMERATION, SCREENING, SearchOutcome, search

_WINDOW = 20.0  # A model this far behind has under 1/20,000 of the best one's weight.
_LEAST_CONTENDERS, _MOST_CONTENDERS, _FEW_MODELS = 5, 24, 8
_MOST_ROUNDS = 4
_LONG_STEP = 0.25  # In the linear predictor. Over longer ones the curvature changes too much to trust the expansion.
_OVERWHELMING = 50.0  # Times its penalty: a term with such a Wald statistic is needed, however rough that is.
# Errors of the expansion in -2 ln L: not worth another search, felt in the averages, and able to change the winner.
_NEGLIGIBLE, _STALE, _MOST_ERROR = 1e-4, 0.1, 2.0


@dataclass(eq=False)
class ScreeningFitter:
    """Exact for the models in `known`, and by the expansion for the others.

    The residual sum of squares of `columns` is -2 ln L, less that of the `full` model. `corrections` add to that
    for each column left out. `errors` are those of the expansion, found when models were fitted.
    """

    data: PartitionedGlm
    full: ExactFit
    columns: Floats
    lengths: Floats
    corrections: Floats
    known: dict[bytes, ExactFit]
    errors: dict[bytes, float] = field(default_factory=dict)

    @classmethod
    def of(cls, data: PartitionedGlm, on_pilot: GlmFitter) -> "ScreeningFitter":
        every = np.ones((1, len(data.scales)), dtype=bool)
        first, intercept = on_pilot.fit(every), data.over_rows.spec.encoding.intercept
        if first.status[0] != glm.CONVERGED:  # What separates a sample need not separate all rows.
            first = on_pilot.fit(np.arange(every.size)[None] < intercept)
        [full] = data.fit(every, [data.point_of(first.coefficients[0])], first.dispersion[0])
        if full.fits.status == glm.FAILED:
            raise BicpickError(
                "The model with every term did not converge on all rows, and the search starts from it. Remove terms "
                "that predict the response exactly, or try another family."
            )
        columns = np.vstack([data.coordinates, full.point]) @ full.factor
        lengths = scaled_columns(triangular(columns[:-1].T), intercept)[1] if every.size else data.scales
        columns[:-1] /= lengths[:, None]
        return cls(data, full, columns, lengths * data.scales, np.zeros(every.size), {pack(every)[0]: full})

    def fit(self, chosen: Masks) -> Fits:
        fits = self._expanded(chosen)
        for model, key in enumerate(pack(chosen)):
            if exact := self.known.get(key):
                for entries, entry in zip(fits, exact.fits, strict=True):
                    entries[model] = entry
        return fits

    def _expanded(self, chosen: Masks) -> Fits:
        coefficients, variances = np.zeros((2, *chosen.shape))
        most, full = int(chosen.sum(axis=1).max(initial=1)), self.full.fits
        rss, rank = gram_schmidt.fit_subsets(self.columns, chosen, most, coefficients, variances)
        variances /= self.lengths**2
        variances[chosen & np.isinf(full.variances)] = np.inf
        return Fits(
            full.log_likelihood - np.maximum(rss + ~chosen @ self.corrections, 0.0) / 2,
            rank.astype(np.int64),
            np.full(len(chosen), full.dispersion),
            np.full(len(chosen), glm.CONVERGED),
            coefficients / self.lengths,
            variances,
        )

    def refine(self, chosen: Masks) -> Floats:
        """Fit these models to all rows. Returns how much each -2 ln L exceeds that of the expansion."""
        keys, expanded = pack(chosen), self._expanded(chosen)
        new = list({key: model for model, key in enumerate(keys) if key not in self.known}.values())
        starts = [self.data.point_of(coefficients) for coefficients in expanded.coefficients[new]]
        for model, exact in zip(new, self.data.fit(chosen[new], starts, float(self.full.fits.dispersion)), strict=True):
            self.known[keys[model]] = exact
            self.errors[keys[model]] = 2 * float(expanded.log_likelihood[model] - exact.fits.log_likelihood)
        return np.array([self.errors.get(key, 0.0) for key in keys])

    def correct(self, problem: Problem) -> None:
        """Measure the loss of each term whose Wald statistic may mislead, as that of a rare level does."""
        space = problem.space
        chosen = space.columns(~np.eye(space.n_terms, dtype=bool))
        expanded = self._expanded(chosen)
        wald = 2 * (self.full.fits.log_likelihood - expanded.log_likelihood)
        reach = np.array([self.data.reach(self.data.point_of(row) - self.full.point) for row in expanded.coefficients])
        terms = np.flatnonzero((reach > _LONG_STEP) & (wald < _OVERWHELMING * space.widths * math.log(self.data.n_obs)))
        errors = self.refine(chosen[terms])
        self.corrections[space.rules.starts[terms]] = np.where(np.isfinite(errors), errors, 0.0)
        self.errors.clear()

    def knows(self, chosen: Masks) -> Masks:
        return np.array([key in self.known for key in pack(chosen)], dtype=bool)

    def pearson(self, chosen: Masks) -> float:
        return self.known[pack(chosen[None])[0]].pearson

    def working_model(self, near: Masks) -> WorkingModel:
        return WorkingModel(self.columns, 0.0)

    def starting_from(self, near: Masks) -> "ScreeningFitter":
        return self

    def seconds_per_fit(self, n_columns: float) -> float:
        return 2e-5 + 3e-10 * self.columns.shape[1] * n_columns**2


def screen(problem: Problem, fitter: ScreeningFitter, n_rows: int, average: bool, time_limit: float) -> SearchOutcome:
    """Every model that it lists has been fitted to all rows."""
    space, n_models = problem.space, problem.space.model_count.n_models
    if n_models is not None and n_models <= _FEW_MODELS:
        fitter.refine(space.columns(space.every_model(n_models)))
        return _with_median(problem, fitter, search(problem, n_rows, average, time_limit))
    fitter.correct(problem)
    for _ in range(_MOST_ROUNDS):
        found = search(problem, n_rows, average, time_limit)
        surprise = _largest_error(problem, fitter, _contenders(problem, found))
        if surprise < (_NEGLIGIBLE if average else _MOST_ERROR):
            break
    is_settled = surprise < (_STALE if average else _MOST_ERROR)
    return _among_fitted(problem, fitter, _with_median(problem, fitter, found), is_settled)


def _largest_error(problem: Problem, fitter: ScreeningFitter, contenders: Masks) -> float:
    """Fit the contenders. Returns the largest new error, less an allowance for models that are far behind."""
    chosen = problem.space.columns(contenders)
    is_new = ~fitter.knows(chosen)
    errors, scores = np.abs(fitter.refine(chosen)), problem.fit(contenders)[1]
    allowances = np.clip(scores - scores.min() - _WINDOW, 0.0, 1e300) / 4
    return float((errors - allowances)[is_new].max(initial=0.0))


def _contenders(problem: Problem, found: SearchOutcome) -> Masks:
    """The leading models, the most probable one and the median one."""
    space, cache = problem.space, ScoreCache(problem)
    flipped = found.masks[0] ^ np.eye(space.n_terms, dtype=bool)
    cache.score(np.vstack([found.masks, flipped[space.allows(flipped)]]))
    best = cache.best(_MOST_CONTENDERS)
    scores = cache.score(best)
    close = best[: max(_LEAST_CONTENDERS, int((scores < scores[0] + _WINDOW).sum()))]
    most_probable = found.masks[np.argmax(space.log_prior(found.masks) - cache.score(found.masks) / 2)]
    return np.vstack([close, most_probable, _median(problem, found)])


def _median(problem: Problem, found: SearchOutcome) -> Masks:
    if found.averages is None:
        return found.masks[:1]
    return problem.space.without_orphans(found.averages.inclusion[None, problem.space.rules.starts[:-1]] > 0.5)


def _with_median(problem: Problem, fitter: ScreeningFitter, found: SearchOutcome) -> SearchOutcome:
    fitter.refine(problem.space.columns(_median(problem, found)))
    return found


def _among_fitted(problem: Problem, fitter: ScreeningFitter, found: SearchOutcome, is_settled: bool) -> SearchOutcome:
    space, cache = problem.space, ScoreCache(problem)
    masks = unpack(list(fitter.known), len(fitter.lengths))[:, space.rules.starts[:-1]]
    masks = masks[space.allows(masks)]
    scores = cache.score(masks)
    best = cache.best(len(masks))
    by_size = {int(mask.sum()): float(score) for mask, score in zip(best[::-1], cache.score(best)[::-1], strict=True)}
    lead = float(np.diff(np.sort(np.append(scores, math.inf))[:2])[0])
    is_complete = found.method == ENUMERATION and len(masks) == found.n_models
    found = replace(
        found,
        masks=best[:1] if found.averages is None else best,
        best_by_size={size: score for size, score in sorted(by_size.items()) if score < math.inf},
        lead=lead,
    )
    if is_complete:
        return found
    close = pack(space.columns(masks[scores < scores.min() + _WINDOW]))
    error = max(abs(fitter.errors.get(key, 0.0)) for key in close)
    notes: tuple[Note, ...] = (_screened_note(len(masks), error, is_settled, found.averages is not None),)
    if found.unproven:
        notes += (Note("not_proven", f"The screening may have missed a better model: {found.unproven}.", doubt=True),)
    return replace(found, method=SCREENING, unproven="most models were only screened", notes=notes)


def _screened_note(n_fitted: int, error: float, is_settled: bool, is_averaged: bool) -> Note:
    message = (
        f"Fitted {counted(n_fitted, 'model')} to all rows. The others were only screened, by a quadratic approximation "
        f"to the likelihood{', which is also how they enter the probabilities' if is_averaged else ''}. On the leading "
        f"models it was off by at most {error:.2g} in -2 ln L."
    )
    is_doubtful = error > _MOST_ERROR or not is_settled
    if is_doubtful:
        message += " It is too rough here to rule out a better model; force the certain terms, or name fewer."
    return Note("screened", message, doubt=is_doubtful)
