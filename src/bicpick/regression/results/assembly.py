"""From what a search found to the result, with the notes that it calls for."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array
from scipy.special import chdtrc

from bicpick.core.comparison import NEAR_TIE
from bicpick.core.criteria import Criterion
from bicpick.core.fit import OK, Fit
from bicpick.core.notes import Note, counted, quoted
from bicpick.core.ranking import ModelSpace
from bicpick.regression.design.aliasing import TermLayout
from bicpick.regression.design.data import RegressionData
from bicpick.regression.design.matrix import Design, DesignSpec
from bicpick.regression.design.survey import weighting_notes
from bicpick.regression.families.base import RandomIntercept
from bicpick.regression.fitters.base import Fits
from bicpick.regression.fitters.glm_passes import QuadraticFitter
from bicpick.regression.fitters.likelihood import EXACT, FAILED, SEPARATED
from bicpick.regression.fitters.linear import LinearFitter
from bicpick.regression.model_space import Floats, Masks, Space
from bicpick.regression.results.comparison import RegressionComparison
from bicpick.regression.results.fit_measures import fit_measures
from bicpick.regression.results.model import RegressionModel, model_name
from bicpick.regression.results.record import AveragedResult, SearchRecord
from bicpick.regression.results.sandwich import overstatement_notes, variance_ratios, with_sandwich
from bicpick.regression.search.averages import Ensemble, Posterior
from bicpick.regression.search.enumeration import N_LISTED
from bicpick.regression.search.problem import Problem, tie_groups
from bicpick.regression.search.strategy import SCREENING, SearchOutcome
from bicpick.regression.stability import RepeatableSearch
from bicpick.runtime.workers import block_slices

_MANY_BY_CHANCE = 0.5  # Useless columns that plain BIC may be expected to admit before it earns a warning.
_OVERDISPERSED = 1.3
_TO_EBIC = "the extended BIC (criterion='ebic', or --criterion ebic)"
_INTERACTIONS_AVERAGED = Note(
    "interactions_averaged",
    "A main effect means something else beside its interaction, and its average mixes the two meanings. "
    "Averaged predictions do not suffer from this.",
)


@dataclass(frozen=True, eq=False)
class ResultBuilder:
    """Everything that was settled before the search. `is_capped` says that the size limit is bicpick's own."""

    data: RegressionData
    n_obs: int
    layout: TermLayout
    problem: Problem
    criterion: Criterion
    prior: str
    is_capped: bool
    space_at: Callable[[int], Space]

    @property
    def spec(self) -> DesignSpec:
        return self.data.spec

    def result(self, found: SearchOutcome) -> RegressionComparison:
        layout, labels, space = self.layout, self.spec.encoding.labels, self.problem.space
        fits, posterior = self.fits(found.masks), found.posterior
        averaged = None if posterior is None else self._averaged(posterior, found.masks[0])
        forced = [labels[term] for term in layout.forced]
        by_size = {size + len(forced): score for size, score in found.scored.best_by_size().items()}
        outcome = found.method, found.unproven is None, found.n_models, len(layout.free)
        measures = fit_measures(self.spec, layout, self.problem.fitter, fits[0])
        record = SearchRecord(self.spec, *outcome, forced, self._limit(), self.prior, by_size, measures)
        notes = [*self.data.notes, *layout.notes, *self._size_notes(found.masks[0]), *_search_notes(found)]
        notes += [*self.spec.family.data_notes(self.data), *_group_notes(fits[0].model)]
        notes += [*fits[0].notes, *self._separation_notes(found, fits)]
        notes += weighting_notes(self.data.sample, self.n_obs)
        notes += overstatement_notes(self.data, layout, self.problem, found.masks[0])
        notes += self._dispersion_notes(found.masks[0], fits[0])
        if posterior is not None and space.rules.needs.size:
            notes.append(_INTERACTIONS_AVERAGED)
        if posterior is None and (lead := found.scored.lead()) < NEAR_TIE:
            message = (
                f"Near tie: another model is within {lead:.2f} {self.criterion.label} of the best. The data do "
                "not settle the choice; search with averaging to see the contenders."
            )
            notes.append(Note("near_tie", message, doubt=True))
        prior = ModelSpace(space.log_prior(found.masks).tolist(), posterior.log_total if posterior else None)
        ranking = {"criterion": self.criterion, "prior": prior, "notes": notes, "seed": self.problem.seed}
        return RegressionComparison(fits, record, averaged, self._repeatable(found), **ranking)

    def _repeatable(self, found: SearchOutcome) -> RepeatableSearch:
        data, fitter = self.data, self.problem.fitter
        if data.rows.is_in_memory:  # The design has all that is needed, so the table itself is let go.
            data = replace(data, rows=data.rows.only([]))
        per_fit = fitter.seconds_per_fit(float(self.problem.space.columns(found.masks[0]).sum()))
        n_fitted = len(found.scored.scores) if isinstance(fitter, LinearFitter) else found.n_models
        expansion = fitter if isinstance(fitter, QuadraticFitter) else None
        leading = found.scored.best(N_LISTED)
        outcome = leading, found.scored.score(leading), expansion
        return RepeatableSearch(data, self.layout, self.n_obs, self.space_at, *outcome, n_fitted * per_fit, per_fit)

    def fits(self, masks: Masks) -> list[Fit]:
        batches, scores = zip(*self.problem.fit_batches(masks), strict=True)
        rows, fits = (Fits(*row) for batch in batches for row in zip(*batch, strict=True)), []
        tied: dict[tuple[int, ...], Fits] = {}
        for mask, row, group in zip(masks, rows, tie_groups(np.concatenate(scores)), strict=True):
            # Tied models get the same likelihood, so that rounding cannot change their order.
            first = tied.setdefault((group, int(row.rank), mask.sum()), row)
            fits.append(self._fit(mask, row._replace(log_likelihood=first.log_likelihood)))
        return fits

    def _fit(self, mask: Masks, fitted: Fits) -> Fit:
        """`fitted` holds this one model's entries."""
        encoding, family, terms = self.spec.encoding, self.spec.family, self.layout.terms_of(mask)
        shape, fitted = self.spec.shape, with_sandwich(self.data, self.layout, self.problem.fitter, mask, fitted)
        estimates = np.zeros((2, int(shape.firsts(encoding.starts[-1]))))
        estimates[:, shape.places(self.layout.columns)] = fitted.coefficients, fitted.variances
        values, variances = estimates[:, shape.places(encoding.columns_with_intercept(terms))]
        rank, separated = int(fitted.rank), bool(fitted.status == SEPARATED)
        dispersion = family.reported_dispersion(float(fitted.phi)) if family.has_dispersion else None
        groups = partial(_random_intercept, self.data.sample, terms, values) if self.spec.grouping.is_random else None
        outcome = self.n_obs - rank, dispersion, separated, groups
        model = RegressionModel(self.spec, tuple(terms), values, variances, *outcome)
        counts = family.parameter_counts(self.spec, rank)
        by_row = partial(_row_log_likelihoods, self.data.sample, terms, values, dispersion)
        return Fit(
            float(fitted.log_likelihood),
            sum(counts.values()),
            self.n_obs,
            name=model_name(model.terms, self.spec.shows_intercept),
            status="failed: the fit did not converge" if fitted.status == FAILED else OK,
            parameter_counts=counts,
            details={"terms": model.terms, "n_terms": len(terms)},
            notes=tuple(self._fit_notes(model, bool(fitted.status == EXACT))),
            observations=self.data.observations,
            row_log_likelihoods=by_row if self.data.rows.is_in_memory else None,
            model=model,
        )

    def _averaged(self, posterior: Posterior, winner: Masks) -> AveragedResult:
        encoding, layout, space, averages = self.spec.encoding, self.layout, self.problem.space, posterior.averages
        shape = self.spec.shape
        ratios = variance_ratios(self.data, layout, self.problem.fitter, winner)
        averages = replace(averages, variance=averages.variance * ratios)
        chances = averages.inclusion[shape.firsts(space.rules.starts[:-1])]
        terms = layout.terms_of(np.ones(space.n_terms, dtype=bool))

        def by_label(values: np.ndarray | None) -> dict[str, float]:
            known = dict(zip(layout.free, [] if values is None else values.tolist(), strict=True))
            return {encoding.labels[term]: known.get(term, 1.0) for term in terms}

        table = self.spec.table_of(layout.columns).assign(inclusion=averages.inclusion)
        table[["mean_all", "sd_all", "mean_if_included", "sd_if_included"]] = averages.estimates().T
        ensemble = posterior.ensemble
        if ensemble is None or self.spec.family.is_least_squares:  # The average of linear means is linear too.
            ensemble = Ensemble(csr_array(table[["mean_all"]].to_numpy().T), np.ones(1))
        columns, packed = encoding.columns_with_intercept(terms), ensemble.coefficients
        places = shape.places(np.searchsorted(columns, layout.columns))[packed.indices]
        size = packed.shape[0], int(shape.firsts(len(columns)))
        ensemble = Ensemble(csr_array((packed.data, places, packed.indptr), size).sorted_indices(), ensemble.weights)
        if self.spec.grouping.is_random:  # One model, or else every model would need the effect of every group.
            mean = ensemble.weights @ ensemble.coefficients
            groups = _random_intercept(self.data.sample, terms, mean)
            ensemble = Ensemble(csr_array(mean[None]), np.ones(1), groups.effects if groups else None)
        return AveragedResult(
            by_label(chances),
            by_label(posterior.prior_inclusion),
            self.spec.shown(table.iloc[np.argsort(shape.places(layout.columns))]),
            self.fits(averages.median_model(space, shape))[0],
            tuple(terms),
            ensemble,
            posterior.sampling,
        )

    def _limit(self) -> str | None:
        space, limits = self.problem.space, []
        if space.rules.most_terms < space.n_terms:
            limits.append(counted(space.rules.most_terms + len(self.layout.forced), "term"))
        if space.rules.most_columns < np.sort(space.widths)[::-1][: space.rules.most_terms].sum():
            limits.append(counted(space.rules.most_columns + space.rules.starts[0], "coefficient"))
        return " and ".join(limits) or None

    def _size_notes(self, winner: Masks) -> Iterator[Note]:
        space, limit, rows = self.problem.space, self._limit(), counted(self.n_obs, self.spec.family.unit)
        n_columns, is_extended = int(space.widths.sum()), self.criterion.name == "ebic"
        if limit and self.is_capped:
            message = (
                f"Models were limited to {limit}, because larger ones would come close to fitting {rows} exactly "
                "whatever the data. max_terms (--max-terms) sets another limit."
            )
            yield Note("size_capped", message)
        is_full = winner.sum() == space.rules.most_terms or winner @ space.widths == space.rules.most_columns
        if limit and is_full:
            message = f"The best model is at the limit of {limit}; a larger one may score better. Raise max_terms."
            yield Note("edge_of_range", message, doubt=True)
        by_chance = float(
            (space.widths * self.spec.shape.per_column == 1).sum() * math.erfc(math.sqrt(math.log(self.n_obs) / 2))
        )
        is_crowded = by_chance >= _MANY_BY_CHANCE or n_columns > max(self.n_obs / 2, 4)
        if is_crowded and not is_extended:
            message = (
                f"With {counted(n_columns, 'candidate column')} for {rows}, {self.criterion.label} tends to admit "
                f"predictors that fit by chance. Check the result with {_TO_EBIC}."
            )
            yield Note("many_predictors", message, doubt=True)

    def _fit_notes(self, model: RegressionModel, is_exact: bool) -> Iterator[Note]:
        if is_exact or (model.dispersion == math.inf and self.spec.family.measure == "density"):
            message = (
                f"'{self.spec.response}' is an exact function of {quoted(model.terms) or 'the offset'}. The "
                "likelihood is then unbounded, and the scores of such models reflect only a numerical floor. Remove "
                "any predictor that was derived from the response."
            )
            yield Note("exact_fit", message, doubt=True, gist="The predictors give the response exactly.")
        yield from self.spec.family.fit_notes(model.dispersion)

    def _dispersion_notes(self, winner: Masks, fit: Fit) -> Iterator[Note]:
        """A family without a dispersion fixes the variance. If the data exceed it, noise passes for evidence."""
        fitter, spare = self.problem.fitter, self.n_obs - fit.n_params
        if self.spec.family.has_dispersion or self.spec.classes:
            return
        pearson = 0.0 if fit.model.separated or spare < 1 else fitter.pearson(self.problem.space.columns(winner))
        if pearson > _OVERDISPERSED * spare and chdtrc(spare, pearson) < 1e-3:
            message = (
                f"Around the best model the response varies {pearson / spare:.1f} times as much as the "
                f"{self.spec.family.name} family allows, so the evidence for terms is overstated. "
            ) + self.spec.family.overdispersion_advice
            yield Note("overdispersion", message.strip(), doubt=True, gist="Overdispersion overstates the evidence.")

    def _separation_notes(self, found: SearchOutcome, fits: list[Fit]) -> Iterator[Note]:
        tables = (fit.model.coefficients for fit in fits if fit.model.separated)
        runaway = dict.fromkeys(name for table in tables for name in table.index[np.isinf(table["estimate"])])
        if found.posterior is not None:
            table = self.spec.table_of(self.layout.columns).assign(share=found.posterior.averages.runaway)
            runaway |= dict.fromkeys(self.spec.shown(table).query("share > 1e-3").index)
        if runaway:
            message = (
                f"Separation: in {'the best model' if fits[0].model.separated else 'some models'}, some responses are "
                f"predicted perfectly and the estimate of {quoted(runaway)} is infinite. Such models are scored at the "
                "limit of their likelihood, for which BIC is only rough. Averages leave infinite estimates out."
                " Merge rare levels, or leave such terms out."
            )
            if fits[0].model.separated and self.is_capped and self._limit():
                message += " Among this many candidates separation can arise by chance; try a lower max_terms."
            yield Note("separation", message, doubt=True)


def _row_log_likelihoods(
    design: Design, terms: list[int], estimates: Floats, dispersion: float | None
) -> Floats | None:
    family, matrix = design.spec.family, design.spec.encoding.matrix(design.values, slice(0, design.n_rows), terms)
    with np.errstate(all="ignore"):
        [means] = design.spec.shape.means(family.inverse_link, estimates[None], matrix, design.rows.filled("offset"))
        return family.log_density(design.rows, means, dispersion)


def _random_intercept(design: Design, terms: list[int], estimates: Floats) -> RandomIntercept | None:
    blocks = (design.spec.encoding.matrix(design.values, rows, terms) for rows in block_slices(design.n_rows))
    return design.spec.family.random_intercept(design.rows, np.concatenate([estimates @ block for block in blocks]))


def _group_notes(model: RegressionModel) -> list[Note]:
    message = "The groups differ no more than by chance, so their variance is 0. It still counts as a parameter."
    return [Note("no_group_variance", message)] if model.group_variance == 0 and not model.separated else []


def _search_notes(found: SearchOutcome) -> Iterator[Note]:
    yield from found.notes
    if found.unproven and found.method != SCREENING:
        message = f"This is the best model found, not a proven best: {found.unproven}."
        yield Note("not_proven", f"{message} Allow more time, or name fewer terms.", doubt=True)
    if found.posterior is None or (chains := found.posterior.sampling) is None:
        return
    check = f"{chains.n_draws:,} draws, R-hat {chains.r_hat:.3f}, standard errors up to {chains.standard_error:.3f}"
    check += "; the chains missed models that are known to be better" if chains.missed_weight else ""
    if chains.converged:
        yield Note("sampled", f"There are too many models to weigh each, so probabilities come from MCMC ({check}).")
    else:
        message = (
            f"The MCMC behind the probabilities and averages did not converge ({check}); do not report them. "
            "Raise the time limit, or make the set of likely models smaller with max_terms or the extended BIC."
        )
        yield Note("not_converged", message, doubt=True)
    if chains.converged and found.posterior.log_total is None:
        message = "The weight is spread over too many models to estimate that of any one; see the inclusion of terms."
        yield Note("diffuse_posterior", message)
