"""Subset selection beside R's leaps and MuMIn, and abess."""

import math
import sys
import time
import warnings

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
_N_SEEDS = 20


def run(options: Options) -> list[Table]:
    if options.rscript is None:
        print("Rscript was not found, so leaps and MuMIn are skipped.", file=sys.stderr)
    for average in (True, False):  # Compile first.
        select_regression("y ~ .", workloads.linear(n_predictors=8), average=average)
    select_regression("y ~ .", workloads.logistic(200, n_predictors=3), "binomial")
    return [_linear(options.rscript), _logistic(options.rscript), _outcomes(options.rscript), _wide(), _rows()]


def _linear(rscript: str | None) -> Table:
    leaps = run_r(rscript, workloads.linear(n_predictors=40), _LEAPS) if rscript else None
    rows = (
        [["leaps, best of every size", 40, f"{leaps['seconds']:.2f}", "1", f"{leaps['bic']:.4f}", ""]] if leaps else []
    )
    for n_predictors, average in ((40, False), (80, False), (100, False), (150, False), (25, True), (40, True)):
        data = workloads.linear(n_predictors=n_predictors)
        seconds, result = timed(lambda: select_regression("y ~ .", data, average=average), 2)  # noqa: B023
        job = "proven winner" if result.proven_best else "winner, not proven"
        if average:
            job += f", all {result.n_models:,} models averaged" if result.exhaustive else ", MCMC averages"
        memory = ""
        if result.exhaustive:
            setup = "from benchmarks.workloads import linear\nfrom bicpick import select_regression"
            work = f"select_regression('y ~ .', linear(n_predictors={n_predictors}))"
            memory = f"{peak_megabytes(setup, work):.0f}"
        share = f"{seconds / leaps['seconds']:.3f}" if leaps else "-"
        rows.append([f"bicpick, {job}", n_predictors, f"{seconds:.2f}", share, f"{result.best.bic:.4f}", memory])
    headings = ["Search", "Predictors", "Seconds", "Share of the leaps time", "Best BIC", "Peak MB above the imports"]
    return Table("Linear models, 1,000 rows of correlated predictors", headings, rows)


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


def _wide() -> Table:
    from abess import LinearRegression

    def by_abess(data: pd.DataFrame) -> list[str]:
        predictors = data.drop(columns="y")
        model = LinearRegression(ic_type="ebic").fit(predictors.to_numpy(), data["y"].to_numpy())
        return list(predictors.columns[model.coef_ != 0])

    def by_bicpick(data: pd.DataFrame) -> list[str]:
        return select_regression("y ~ .", data, average=False, criterion="ebic").best.model.terms

    scores, rows = {}, []
    for name, search in (("abess", by_abess), ("bicpick", by_bicpick)):
        tables = [workloads.wide(seed=seed) for seed in range(_N_SEEDS)]
        seconds, models = timed(lambda: [search(data) for data in tables])  # noqa: B023
        scores[name] = np.array([_extended_bic(data, terms) for data, terms in zip(tables, models, strict=True)])
        gains = scores["abess"] - scores[name]
        tally = [int(np.sum(outcome)) for outcome in (gains > 1e-6, np.abs(gains) <= 1e-6, gains < -1e-6)]
        n_true = sum(terms == ["x1", "x2", "x3", "x4", "x5"] for terms in models)
        rows.append([name, f"{seconds / _N_SEEDS:.2f}", " / ".join(map(str, tally)), n_true])
    headings = ["Tool", "Seconds each", "EBIC better than / equal to / worse than abess's", "Exactly the true model"]
    return Table(f"200 rows, 2,000 predictors, 5 effects, {_N_SEEDS} seeds", headings, rows)


def _rows() -> Table:
    def one_pass(data: pd.DataFrame) -> None:
        with Workers() as workers:
            rows = MemoryRows(data, tuple(data.columns))
            RegressionData.in_memory(rows, DesignReader.of("y ~ .", rows, FAMILIES["gaussian"], {}), workers)

    rows = []
    for n_obs in (10_000, 100_000, 1_000_000):
        data = workloads.linear(n_obs, n_predictors=20)
        whole, _ = timed(lambda: select_regression("y ~ .", data), 3)  # noqa: B023
        reading, _ = timed(lambda: one_pass(data), 3)  # noqa: B023
        rows.append([f"{n_obs:,}", f"{whole:.3f}", f"{reading:.3f}", f"{whole - reading:.3f}"])
    return Table("All linear models of 20 predictors, by rows", ["Rows", "Seconds", "The one pass", "The rest"], rows)
