"""`select_distribution` beside the fitter package and SciPy, the coverage of its intervals, and its speed."""

import time
import warnings
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

import bicpick
from benchmarks.harness import Options, Table, timed

N_OBS = 100_000
N_SAMPLES = 200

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
    "gev": ("genextreme", {}),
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


TRUTHS = {
    "gamma": stats.gamma(2.5, scale=10),
    "lognormal": stats.lognorm(0.6, scale=10),
    "weibull": stats.weibull_min(1.5, scale=10),
}


def run(options: Options) -> list[Table]:
    parts = {"peers": _peers, "coverage": _coverage, "censored-speed": _censored_speed}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bicpick.BicpickWarning)
        return [part() for name, part in parts.items() if name in (options.parts or parts)]


def _coverage() -> Table:
    rows = []
    for number, (name, truth) in enumerate(TRUTHS.items()):
        random, target, tally = np.random.default_rng(number), truth.ppf(0.99), Counter[str]()
        for _ in range(N_SAMPLES):
            result = bicpick.select_distribution(truth.rvs(150, random_state=random))
            for kind, family in (("average", None), ("winner", result.best.name)):
                _, lower, upper = result.quantile(0.99, level=0.9, family=family)
                tally[kind] += lower <= target <= upper
            tally.update(true=result.best.name == name, mixture=result.best.name.endswith("mixture"))
        rows.append([name, *(f"{tally[key] / N_SAMPLES:.1%}" for key in ("average", "winner", "true", "mixture"))])
    headings = ["truth", "the average covers", "the winner alone covers", "the truth wins", "a mixture wins"]
    return Table(f"90% intervals for the 99th percentile, {N_SAMPLES} samples of 150 values", headings, rows)


def _censored_speed() -> Table:
    def seconds(lower: NDArray[np.float64], upper: NDArray[np.float64] | None = None) -> float:
        times = []
        for _ in range(5):
            start = time.process_time()
            bicpick.select_distribution(lower, upper=upper, jobs=1)
            times.append(time.process_time() - start)
        return min(times)

    random = np.random.default_rng(0)
    values = TRUTHS["gamma"].rvs(20_000, random_state=random)
    (before, after), shares = random.exponential(6, (2, values.size)), random.uniform(0, 0.2, (2, values.size))
    cases = {
        "exact": (values, None),
        "intervals of one width": (values, values + 1),
        "up to 20% to each side": (values * (1 - shares[0]), values * (1 + shares[1])),
        "between random inspections": (np.maximum(values - before, 0), values + after),
    }
    times = {name: seconds(*bounds) for name, bounds in cases.items()}
    rows = [[name, f"{taken:.2f}", f"{taken / times['exact']:.1f}"] for name, taken in times.items()]
    return Table("Distributions, 20,000 interval-censored rows", ["rows", "CPU s", "times as long as exact"], rows)


def _peers() -> Table:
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
    return Table(f"Distributions, {N_OBS:,} values", headings, rows)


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
