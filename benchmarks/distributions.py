"""`select_distribution` beside the fitter package, and its likelihoods beside SciPy's."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

import bicpick
from benchmarks.harness import Options, Table, timed

N_OBS = 100_000

_ZERO = {"floc": 0}
_UNIT = {"floc": 0, "fscale": 1}
# Each family's SciPy name, and the constraints under which SciPy fits the same model.
FAMILIES: dict[str, tuple[str, dict[str, float]]] = {
    "normal": ("norm", {}),
    "logistic": ("logistic", {}),
    "laplace": ("laplace", {}),
    "gumbel": ("gumbel_r", {}),
    "gumbel_min": ("gumbel_l", {}),
    "uniform": ("uniform", {}),
    "student_t": ("t", {}),
    "cauchy": ("cauchy", {}),
    "exponential": ("expon", _ZERO),
    "gamma": ("gamma", _ZERO),
    "weibull": ("weibull_min", _ZERO),
    "lognormal": ("lognorm", _ZERO),
    "loglogistic": ("fisk", _ZERO),
    "pareto": ("pareto", _ZERO),
    "lomax": ("lomax", _ZERO),
    "beta": ("beta", _UNIT),
    "logit_normal": ("johnsonsb", _UNIT),
}
SOURCES = {
    "gamma": stats.gamma(2.5, scale=10),
    "Student t": stats.t(4, loc=3, scale=2),
    "beta": stats.beta(2, 5),
}


def run(options: Options) -> list[Table]:
    _fitter(SOURCES["gamma"].rvs(100, random_state=0), ["norm", "expon"])  # Start its worker processes.
    rows = [_row(name, source.rvs(N_OBS, random_state=0)) for name, source in SOURCES.items()]
    headings = [
        "sample",
        "families",
        "winner",
        "bicpick s",
        "fitter s",
        "times as fast",
        "SciPy s, same constraints",
        "least log-likelihood gain over SciPy",
    ]
    return [Table(f"Distributions, {N_OBS:,} values", headings, rows)]


def _row(name: str, values: NDArray[np.float64]) -> list[object]:
    """The peers get only the families that apply to the sample."""
    seconds, result = timed(lambda: bicpick.select_distribution(values), repeats=3)
    fits = [fit for fit in result if fit.ok]
    fitter_seconds, _ = timed(lambda: _fitter(values, [FAMILIES[fit.name][0] for fit in fits]))
    scipy_seconds, peers = timed(lambda: [_scipy_log_likelihood(values, *FAMILIES[fit.name]) for fit in fits])
    gain = min(fit.log_likelihood - peer for fit, peer in zip(fits, peers, strict=True))
    times = [f"{seconds:.3f}", f"{fitter_seconds:.2f}", f"{fitter_seconds / seconds:.0f}", f"{scipy_seconds:.2f}"]
    return [name, len(fits), result.best.name, *times, f"{gain:z.6f}"]


def _fitter(values: NDArray[np.float64], names: list[str]) -> None:
    from fitter import Fitter

    Fitter(values, distributions=names, verbose=False).fit()


def _scipy_log_likelihood(values: NDArray[np.float64], name: str, constraints: dict[str, Any]) -> float:
    distribution = getattr(stats, name)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return distribution.logpdf(values, *distribution.fit(values, **constraints)).sum()
