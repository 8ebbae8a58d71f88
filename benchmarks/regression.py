"""Subset selection beside R's leaps and MuMIn, and abess."""

import math
import sys
import time
import warnings
from functools import partial
from statistics import median

import numpy as np
import pandas as pd

from benchmarks import workloads
from benchmarks.harness import Options, Table, peak_megabytes, run_r, timed
from bicpick import BicpickWarning, RegressionComparison, select_regression
from bicpick.data.rows import MemoryRows
from bicpick.regression.design.data import RegressionData
from bicpick.regression.design.reader import DesignReader
from bicpick.regression.families import FAMILIES
from bicpick.runtime.workers import Workers

_LEAPS = """
seconds <- system.time(found <- leaps::regsubsets(y ~ ., data, nvmax = ncol(data) - 1, really.big = TRUE))[["elapsed"]]
best <- summary(found)
result <- list(seconds = seconds, bic = BIC(lm(y ~ ., data[c(best$which[which.min(best$bic), -1], TRUE)])))
"""
_DREDGE = """
full <- glm(y ~ ., binomial, data, na.action = na.fail)
seconds <- system.time(models <- suppressMessages(MuMIn::dredge(full, rank = "BIC")))[["elapsed"]]
result <- list(seconds = seconds, bic = models$BIC[1])
"""
# Some terms are fixed, so that the models timed have five terms on average, as all subsets of ten do.
_DREDGE_PART = """
suppressMessages({{library(MASS); library(nnet); library(survival); library(lme4); library(MuMIn)}})
options(na.action = "na.fail")
data <- transform(data, grade = factor(grade), kind = factor(kind))
full <- {full}
fixed <- if ({n_fixed}) paste0("x", 1:{n_fixed})
spent <- system.time(models <- suppressMessages(MuMIn::dredge(full, rank = "BIC", fixed = fixed)))
result <- list(seconds = spent[["user.self"]] + spent[["sys.self"]], n_models = nrow(models), bic = BIC({winner}))
"""
_OUTCOMES = {  # The family, the formula around its terms, R's call, and how many terms R's search holds fixed.
    "Ordinal, 4 classes": ("ordinal", "grade ~ {}", "polr({}, data)", 2),
    "Multinomial, 3 classes": ("multinomial", "kind ~ {}", "multinom({}, data, trace = FALSE)", 2),
    "Cox": ("cox", "Surv(time, event) ~ {}", "coxph({}, data)", 0),
    "Gaussian, grouped": ("gaussian", "level ~ {} + (1 | group)", "lmer({}, data, REML = FALSE)", 2),
    "Binomial, grouped": ("binomial", "yes ~ {} + (1 | group)", "glmer({}, data, binomial)", 3),
    "Poisson, grouped": ("poisson", "count ~ {} + (1 | group)", "glmer({}, data, poisson)", 3),
}
_SEEDS = (501, 502, 503)  # Not used in tuning.
_N_SCORED = 20


def run(options: Options) -> list[Table]:
    if options.rscript is None:
        print("Rscript was not found, so leaps and MuMIn are skipped.", file=sys.stderr)
    for average in (True, False):  # Compile first.
        select_regression("y ~ .", workloads.linear(n_predictors=8), average=average)
    select_regression("y ~ .", workloads.logistic(200, n_predictors=3), "binomial")
    with_r = [table(options.rscript) for table in (_linear, _logistic, _outcomes)]
    return [*with_r, _wide(), _rows()]


def _linear(rscript: str | None) -> Table:
    rows, leaps_seconds = [], None
    if rscript:
        found = [run_r(rscript, workloads.linear(seed=seed), _LEAPS) for seed in _SEEDS]
        leaps_seconds, bic = (median(each[key] for each in found) for key in ("seconds", "bic"))
        rows.append(["leaps, best of every size", 40, f"{leaps_seconds:.2f}", "1", f"{bic:.4f}", ""])
    for n_predictors, average in ((40, False), (80, False), (100, False), (150, False), (25, True), (40, True)):
        tables = (workloads.linear(seed=seed, n_predictors=n_predictors) for seed in _SEEDS)
        runs = [timed(partial(select_regression, "y ~ .", data, average=average), 2) for data in tables]
        seconds, results = median(run[0] for run in runs), [run[1] for run in runs]
        n_proven, memory = sum(result.proven_best for result in results), ""
        job = "proven winner" if n_proven == len(results) else f"winner, proven in {n_proven} of {len(results)}"
        if results[0].exhaustive:
            job += f", all {results[0].n_models:,} models averaged"
            setup = "from benchmarks.workloads import linear\nfrom bicpick import select_regression"
            work = f"select_regression('y ~ .', linear(n_predictors={n_predictors}))"
            memory = f"{peak_megabytes(setup, work):.0f}"
        elif average:
            job += ", MCMC averages"
        share, bic = f"{seconds / leaps_seconds:.3f}" if leaps_seconds else "-", median(r.best.bic for r in results)
        rows.append([f"bicpick, {job}", n_predictors, f"{seconds:.2f}", share, f"{bic:.4f}", memory])
    headings = ["Search", "Predictors", "Seconds", "Share of the leaps time", "Best BIC", "Peak MB above the imports"]
    return Table("Linear models, 1,000 rows of correlated predictors, medians of three seeds", headings, rows)


def _logistic(rscript: str | None) -> Table:
    data = workloads.logistic()
    seconds, result = timed(lambda: select_regression("y ~ .", data, "binomial"), 2)
    rows = [["bicpick", f"{seconds:.2f}", "1", f"{result.best.bic:.3f}"]]
    if rscript:
        peer = run_r(rscript, data, _DREDGE)
        rows.append(
            ["MuMIn dredge", f"{peer['seconds']:.1f}", f"{peer['seconds'] / seconds:.0f}", f"{peer['bic']:.3f}"]
        )
    title = f"Logistic regression, all {result.n_models:,} models on 5,000 rows"
    return Table(title, ["Tool", "Seconds", "Times bicpick's", "Best BIC"], rows)


def _all_subsets(formula: str, data: pd.DataFrame, family: str, repeats: int) -> tuple[float, RegressionComparison]:
    """The least processor time on one thread, as R has."""
    seconds = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", BicpickWarning)
        for _ in range(repeats):
            start = time.process_time()
            result = select_regression(formula, data, family, time_limit=1e4, jobs=1)
            seconds.append(time.process_time() - start)
    assert result.exhaustive
    return min(seconds), result


def _outcomes(rscript: str | None) -> Table:
    data, names, rows = workloads.outcomes(), [f"x{place}" for place in range(1, 11)], []
    larger = workloads.outcomes(30_000), workloads.outcomes(30_000, 1_000)
    for title, (family, around, call, n_fixed) in _OUTCOMES.items():
        formula, part = around.format(" + ".join(names)), around.format(" + ".join(names[:6]))
        base = _all_subsets(part, data, family, 3)[0]  # This also compiles.
        growth = [_all_subsets(part, table, family, 2)[0] / base for table in larger[: 1 + ("|" in around)]]
        seconds, result = _all_subsets(formula, data, family, 1 if "glmer" in call else 5)
        peer = ["-"] * 4
        if rscript:
            terms = names[: 10 - n_fixed], result.best.model.terms
            full, winner = (call.format(around.format(" + ".join(own))) for own in terms)
            found = run_r(rscript, data, _DREDGE_PART.format(full=full, n_fixed=n_fixed, winner=winner))
            scaled = found["seconds"] * result.n_models / found["n_models"]
            peer = [
                found["n_models"],
                f"{scaled:.0f}",
                f"{scaled / seconds:.0f}",
                f"{found['bic'] - result.best.bic:+.3f}",
            ]
        rows.append([title, f"{seconds:.2f}", *peer, " / ".join(f"{times:.1f}" for times in growth)])
    headings = ["Family", "Seconds", "Models timed in R", "dredge's seconds, scaled up", "Times bicpick's"]
    headings += ["R's BIC of the winner, less ours", "Time for ten times the rows / and the groups"]
    return Table("All 1,024 models of 10 predictors on 3,000 rows in 100 groups", headings, rows)


def _extended_bic(data: pd.DataFrame, terms: list[str]) -> float:
    """From the rows, so that both tools are judged by the same outside arithmetic."""
    n_obs, matrix = len(data), np.column_stack([np.ones(len(data)), data[terms]])
    residuals = data["y"] - matrix @ np.linalg.lstsq(matrix, data["y"])[0]
    misfit = n_obs * (math.log(2 * math.pi * np.mean(residuals**2)) + 1)
    return misfit + (len(terms) + 2) * math.log(n_obs) + 2 * math.log(math.comb(data.shape[1] - 1, len(terms)))


def _wide_correlated(seed: int, is_chained: bool) -> pd.DataFrame:
    """As `workloads.wide`, but neighbours correlate at 0.9, or else all predictors share ten factors."""
    table, random = workloads.wide(seed=seed).drop(columns="y"), np.random.default_rng([seed, 1])
    values = table.to_numpy().copy()
    if is_chained:
        for place in range(1, values.shape[1]):
            values[:, place] = 0.9 * values[:, place - 1] + math.sqrt(0.19) * values[:, place]
    else:
        values = values / 2 + random.normal(size=(len(values), 10)) @ random.normal(0, 0.27, (10, values.shape[1]))
    response = values[:, :5] @ [1, -1, 1, -1, 1] + random.normal(size=len(values))
    return pd.DataFrame(values, columns=table.columns).assign(y=response)


def _wide() -> Table:
    from abess import LinearRegression

    def by_abess(data: pd.DataFrame) -> list[str]:
        predictors = data.drop(columns="y")
        model = LinearRegression(ic_type="ebic").fit(predictors.to_numpy(), data["y"].to_numpy())
        return list(predictors.columns[model.coef_ != 0])

    def by_bicpick(data: pd.DataFrame) -> list[str]:
        return select_regression("y ~ .", data, average=False, criterion="ebic").best.model.terms

    kinds = {
        "Independent": workloads.wide,
        "Neighbours correlate at 0.9": partial(_wide_correlated, is_chained=True),
        "Ten shared factors": partial(_wide_correlated, is_chained=False),
    }
    rows, searches = [], (by_abess, by_bicpick)
    for kind, make in kinds.items():
        tables = [make(seed=_SEEDS[0] + step) for step in range(_N_SCORED)]
        theirs, ours = (median(timed(partial(by, data), 3)[0] for data in tables[: len(_SEEDS)]) for by in searches)
        gains = np.array([np.subtract(*(_extended_bic(data, by(data)) for by in searches)) for data in tables])
        tally = [int(np.sum(outcome)) for outcome in (gains > 1e-6, np.abs(gains) <= 1e-6, gains < -1e-6)]
        rows.append([kind, f"{theirs:.3f}", f"{ours:.3f}", f"{ours / theirs:.1f}", " / ".join(map(str, tally))])
    headings = ["Predictors", "abess, s", "bicpick, s", "Times abess's"]
    headings += [f"Of {_N_SCORED} seeds, EBIC better than / equal to / worse than abess's"]
    return Table("200 rows, 2,000 predictors, 5 effects; times are medians of three seeds", headings, rows)


def _rows() -> Table:
    def one_pass(data: pd.DataFrame) -> None:
        with Workers() as workers:
            rows = MemoryRows(data, tuple(data.columns))
            RegressionData.in_memory(rows, DesignReader.of("y ~ .", rows, FAMILIES["gaussian"], {}), workers)

    rows = []
    for n_obs in (10_000, 100_000, 1_000_000):
        tables = [workloads.linear(n_obs, seed, n_predictors=20) for seed in _SEEDS]
        works = partial(select_regression, "y ~ ."), one_pass
        whole, reading = (median(timed(partial(work, data), 3)[0] for data in tables) for work in works)
        rows.append([f"{n_obs:,}", f"{whole:.3f}", f"{reading:.3f}", f"{whole - reading:.3f}"])
    title = "All linear models of 20 predictors, by rows, medians of three seeds"
    return Table(title, ["Rows", "Seconds", "The one pass", "The rest"], rows)
