"""Scores, differences and posterior weights of a set of fits."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

from bicpick.core.checks import unknown
from bicpick.core.criteria import Criterion
from bicpick.core.errors import BicpickError
from bicpick.core.fit import OK, Fit
from bicpick.core.notes import counted, listed, quoted


@dataclass(frozen=True)
class Row:
    """A fit's place in a ranking. Outside it, `score` and `delta` are NaN and `posterior` is 0."""

    fit: Fit
    status: str
    score: float
    delta: float
    log_prior: float
    posterior: float | None

    @property
    def ok(self) -> bool:
        return self.status == OK

    @property
    def identity(self) -> str:
        """Equal for rows that are one model under several names."""
        return self.fit.same_as or self.fit.name


@dataclass(frozen=True)
class ModelSpace:
    """The prior for fits that are only the best few of a larger set of models.

    `log_prior` has one entry per fit. `log_total` is the logarithm of the sum, over every model,
    of `prior * exp(-score / 2)`; None where it is unknown, and the rows then have no posterior.
    """

    log_prior: Sequence[float]
    log_total: float | None


Prior = Mapping[str, float] | Sequence[float] | ModelSpace | None


def rank(fits: Sequence[Fit], criterion: Criterion, prior: Prior) -> tuple[Row, ...]:
    """Best score first, ties to the simpler model, and last those that are excluded."""
    _check_candidates(fits)
    scores = [criterion.score(fit) if fit.ok else math.nan for fit in fits]
    running = [i for i, score in enumerate(scores) if math.isfinite(score)]
    statuses = [criterion.undefined if fit.ok else fit.status for fit in fits]
    if not running:
        reasons = listed((f"'{fit.name}' ({status})" for fit, status in zip(fits, statuses, strict=True)), most=3)
        raise BicpickError(f"No model can be ranked: {reasons}. Try simpler models or more observations.")
    running.sort(key=lambda i: (scores[i], fits[i].n_params))
    best = scores[running[0]]

    log_prior = _log_prior(fits, prior)
    names_per_model = Counter(fits[i].same_as or fits[i].name for i in running)
    log_weight = {
        i: log_prior[i] - (scores[i] - best) / 2 - math.log(names_per_model[fits[i].same_as or fits[i].name])
        for i in running
    }
    if isinstance(prior, ModelSpace):
        log_total = None if prior.log_total is None else prior.log_total + best / 2
    else:
        log_total = _log_sum(list(log_weight.values()))

    def posterior(i: int) -> float | None:
        if log_total is None or criterion.weights is None:
            return None
        return math.exp(min(log_weight.get(i, -math.inf) - log_total, 0.0))

    ranked = [Row(fits[i], OK, scores[i], scores[i] - best, log_prior[i], posterior(i)) for i in running]
    rest = (i for i in range(len(fits)) if i not in log_weight)
    return (*ranked, *(Row(fits[i], statuses[i], math.nan, math.nan, log_prior[i], posterior(i)) for i in rest))


def _check_candidates(fits: Sequence[Fit]) -> None:
    if not fits:
        raise BicpickError("There are no models to compare; give at least one.")
    repeated = [name for name, times in Counter(fit.name for fit in fits).items() if times > 1]
    if repeated:
        raise BicpickError(f"More than one model is called {quoted(repeated)}; give each its own name.")
    sound = [fit for fit in fits if fit.ok]
    for fit in sound:
        if fit.n_obs != sound[0].n_obs:
            raise BicpickError(
                f"Model '{fit.name}' used {counted(fit.n_obs, 'row')} but '{sound[0].name}' used "
                f"{sound[0].n_obs:,}; refit both on the same rows."
            )


def _log_prior(fits: Sequence[Fit], prior: Prior) -> Sequence[float]:
    if prior is None:
        return [0.0] * len(fits)
    if isinstance(prior, ModelSpace):
        return prior.log_prior
    names = [fit.name for fit in fits]
    if hasattr(prior, "items"):  # A mapping, or a pandas Series.
        by_name = {str(name): weight for name, weight in prior.items()}
        if strangers := [name for name in by_name if name not in names]:
            raise unknown("model in the prior", strangers[0], names)
        if missing := [name for name in names if name not in by_name]:
            raise BicpickError(f"The prior has no weight for {quoted(missing)}; give one for every model.")
        weights = [by_name[name] for name in names]
    elif isinstance(prior, str) or not hasattr(prior, "__len__") or len(prior) != len(fits):
        raise BicpickError(f"The prior must map names to weights, or list one for each of the {len(fits)} models.")
    else:
        weights = list(prior)
    for name, weight in zip(names, weights, strict=True):
        if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            raise BicpickError(f"The prior weight of '{name}' is {weight}; give a finite number of at least 0.")
    return [math.log(weight) if weight > 0 else -math.inf for weight in weights]


def _log_sum(log_weights: Sequence[float]) -> float:
    top = max(log_weights)
    if top == -math.inf:
        raise BicpickError("The prior gives no weight to any model that can be ranked; give one a positive weight.")
    return top + math.log(math.fsum(math.exp(value - top) for value in log_weights))


def rivals(rows: Sequence[Row], of: Row) -> Iterator[Row]:
    """The ranked rows that are another answer than `of`, best first."""
    return (row for row in rows if row.ok and row.identity != of.identity)
