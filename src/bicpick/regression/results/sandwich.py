"""The variances of estimates under sampling weights (Binder 1983), from any family's scores."""

import numpy as np

from bicpick.core.notes import Note, quoted
from bicpick.regression.design.aliasing import TermLayout
from bicpick.regression.design.data import RegressionData
from bicpick.regression.fitters.base import Fits, Fitter
from bicpick.regression.model_space import Floats, Masks
from bicpick.regression.search.problem import Problem
from bicpick.runtime.workers import block_slices

_LARGE_EFFECT = 1.5  # A smaller one may be the sandwich's own noise.


def covariance_for(data: RegressionData, layout: TermLayout, fitter: Fitter, chosen: Masks) -> Floats:
    """Of the model with these columns: the fitter's own, or the sandwich where there are sampling weights."""
    if not data.spec.is_survey:
        return fitter.covariance(chosen)
    design, family, fits = data.sample, data.spec.family, fitter.fit(chosen[None])
    bread, own = fitter.covariance(chosen), np.flatnonzero(data.spec.shape.spread(chosen))
    if family.statistic == "t":  # The scores have the maximum-likelihood dispersion, and the covariance Pearson's.
        pearson = data.factor.n_obs if family.is_least_squares else fitter.pearson(chosen)
        bread = bread * max(data.factor.n_obs - fits.rank[0], 1) / max(pearson, 1e-100)
    covariance, places = np.zeros_like(bread), np.ix_(own, own)
    for rows in block_slices(design.n_rows):
        matrix = design.matrix(rows)[layout.columns[chosen]]
        with np.errstate(over="ignore"):
            scores = family.scores(design.rows[rows], matrix, fits.coefficients[0, own], float(fits.phi[0]))
        assert scores is not None
        influences = scores @ bread[places]
        covariance[places] += influences.T @ influences
    return covariance * design.n_rows / (design.n_rows - 1)


def with_sandwich(data: RegressionData, layout: TermLayout, fitter: Fitter, mask: Masks, fitted: Fits) -> Fits:
    """`fitted` holds one model's entries. The variances that mark an aliased or infinite estimate stay."""
    if data.spec.is_survey and np.isfinite(fitted.log_likelihood):
        variances = covariance_for(data, layout, fitter, layout.space.columns(mask)).diagonal()
        is_usual = np.isfinite(fitted.variances) & (fitted.variances > 0)
        return fitted._replace(variances=np.where(is_usual, np.maximum(variances, 1e-300), fitted.variances))
    return fitted


def variance_ratios(data: RegressionData, layout: TermLayout, fitter: Fitter, winner: Masks) -> Floats:
    """For each coefficient, the sandwich over the fitter's variance, in the best model with its term added."""
    ratios = np.full(int(data.spec.shape.firsts(len(layout.columns))), np.nan)
    masks = [winner, *(winner | np.eye(len(winner), dtype=bool)[~winner])] if data.spec.is_survey else []
    for mask in masks:
        usual = Fits(*(values[0] for values in fitter.fit(layout.space.columns(mask)[None])))
        is_new = np.isnan(ratios) & np.isfinite(usual.variances) & (usual.variances > 0)
        ratios[is_new] = with_sandwich(data, layout, fitter, mask, usual).variances[is_new] / usual.variances[is_new]
    return np.nan_to_num(ratios, nan=1.0)


def overstatement_notes(data: RegressionData, layout: TermLayout, problem: Problem, winner: Masks) -> list[Note]:
    """One effective sample size cannot suit every term. Names those that owe their place to that."""
    if not (data.spec.is_survey and winner.any()):
        return []
    space, spread, names = problem.space, data.spec.shape.spread, []
    chosen = space.columns(winner)
    fits, usual = problem.fitter.fit(chosen[None]), problem.fitter.covariance(chosen)
    robust, is_finite = covariance_for(data, layout, problem.fitter, chosen), np.isfinite(fits.variances[0])
    for place in np.flatnonzero(winner):
        masks = np.array([winner, winner & (np.arange(len(winner)) != place)])
        own = np.flatnonzero(spread(chosen & ~space.columns(masks[1])) & is_finite & (fits.variances[0] > 0))
        if len(own) and space.allows(masks[1]):
            # Rao and Scott's (1984) first-order correction divides the gain in likelihood by this design effect.
            effect = np.linalg.solve(usual[np.ix_(own, own)], robust[np.ix_(own, own)]).trace() / len(own)
            both, scores = problem.fit(masks)
            gain = 2 * (both.log_likelihood[0] - both.log_likelihood[1])
            if effect > _LARGE_EFFECT and gain * (1 - 1 / effect) > scores[1] - scores[0]:
                names.append(data.spec.encoding.labels[layout.free[place]])
    message = (
        f"The effective sample size overstates the evidence for {quoted(names)}: judged by the sandwich variance, the "
        "gain in fit does not pay the penalty. Rely on the intervals rather than on the inclusion probability."
    )
    return [Note("design_effect", message, doubt=True)] if names else []
