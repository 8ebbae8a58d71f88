"""`Fit`: the one record that every search and adapter produces."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from bicpick.core import criteria
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, counted
from bicpick.core.observations import Observations

OK = "ok"


@dataclass(frozen=True, repr=False)
class Fit:
    """A model at its maximum likelihood, reduced to what a criterion needs.

    Parameters
    ----------
    log_likelihood : The maximum, summed over observations, with every constant kept.
    n_params : The number of estimated parameters, variances included. It may be fractional.
    n_obs : The number of observations.
    name : The model's name in a `Comparison`.
    status : "ok", or why the fit is excluded from the ranking.
    parameter_counts : `n_params`, itemised.
    details : A task's own table columns, such as `n_clusters`.
    notes : What was dropped, assumed or doubted.
    same_as : Another candidate that is the very same model, so that the two share one model's weight.
    log_evidence : ln p(data | model), where it is known.
    observations : The modelled values, so that `compare` can check that all fits describe the same data.
    row_log_likelihoods : For independent rows, the log-likelihood of each, or a function that returns them. With them
        `compare` gives standard errors. They must add up to `log_likelihood`, each as often as its row occurred.
    model : The fitted model itself.

    Examples
    --------
    >>> fit = Fit(log_likelihood=-100.0, n_params=3, n_obs=50)
    >>> round(fit.bic, 3), fit.aic
    (211.736, 206.0)
    """

    log_likelihood: float
    n_params: float
    n_obs: int
    name: str = field(default="", kw_only=True)
    status: str = field(default=OK, kw_only=True)
    parameter_counts: Mapping[str, float] = field(default_factory=dict, kw_only=True, hash=False)
    details: Mapping[str, Any] = field(default_factory=dict, kw_only=True, hash=False)
    notes: tuple[Note, ...] = field(default=(), kw_only=True)
    same_as: str | None = field(default=None, kw_only=True)
    log_evidence: float | None = field(default=None, kw_only=True)
    observations: Observations | None = field(default=None, kw_only=True, compare=False)
    row_log_likelihoods: Any = field(default=None, kw_only=True, compare=False)
    model: Any = field(default=None, kw_only=True, compare=False)

    def __post_init__(self) -> None:
        criteria.check_counts(self.log_likelihood, self.n_params, self.n_obs)
        itemised = sum(self.parameter_counts.values())
        if self.parameter_counts and not math.isclose(itemised, self.n_params):
            raise BicpickError(f"parameter_counts add up to {itemised:g} but n_params is {self.n_params:g}; mend one.")
        n_params = float(self.n_params)
        object.__setattr__(self, "log_likelihood", float(self.log_likelihood))
        object.__setattr__(self, "n_params", int(n_params) if n_params.is_integer() else n_params)
        object.__setattr__(self, "n_obs", int(self.n_obs))
        if self.ok and not math.isfinite(self.log_likelihood):
            fault = "degenerate: the likelihood is unbounded" if self.log_likelihood > 0 else "failed: no likelihood"
            object.__setattr__(self, "status", fault)

    @property
    def ok(self) -> bool:
        return self.status == OK

    @property
    def bic(self) -> float:
        return criteria.bic(self.log_likelihood, self.n_params, self.n_obs)

    @property
    def aic(self) -> float:
        return criteria.aic(self.log_likelihood, self.n_params, self.n_obs)

    @property
    def aicc(self) -> float:
        return criteria.aicc(self.log_likelihood, self.n_params, self.n_obs)

    @property
    def hqic(self) -> float:
        return criteria.hqic(self.log_likelihood, self.n_params, self.n_obs)

    def explain(self) -> str:
        """The BIC with its working: the likelihood, the itemised count, and any notes."""
        title = self.name or "Fit"
        items = ", ".join(f"{item} {count:.6g}" for item, count in self.parameter_counts.items() if count)
        lines = [
            f"{title}: BIC {self.bic:.4f}" if self.ok else f"{title}: excluded ({self.status})",
            f"  log-likelihood {self.log_likelihood:.4f} on {counted(self.n_obs, 'observation')}",
            f"  {counted(round(self.n_params, 4), 'parameter')}" + (f": {items}" if items else ""),
        ]
        return "\n".join([*lines, *(f"  {note}" for note in self.notes)])

    def __repr__(self) -> str:
        return self.explain()
