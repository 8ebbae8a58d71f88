"""Draw docs/images/evidence-error.png: BIC and Laplace's approximation against three exact evidences."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import special, stats

import bicpick
from bicpick.output.plots.style import MAIN, MUTED, STYLE, WINNER

SIZES = np.array([10, 30, 100, 300, 1000, 3000, 10_000, 30_000])
N_SAMPLES = 20


def beta_binomial(n: int, rng: np.random.Generator) -> tuple[bicpick.Fit, float]:
    """A coin with a Beta(2, 3) prior."""
    heads = np.clip(rng.binomial(n, 0.4), 1, n - 1)
    fit = bicpick.laplace_evidence(
        lambda p: heads * np.log(p) + (n - heads) * np.log1p(-p),
        lambda p: stats.beta.logpdf(p, 2, 3),
        [0.5],
        n,
        bounds=[(0, 1)],
    )
    return fit, special.betaln(heads + 2, n - heads + 3) - special.betaln(2, 3)


def normal_mean(n: int, rng: np.random.Generator) -> tuple[bicpick.Fit, float]:
    """Unit variance, and a N(0, 4) prior."""
    values = rng.normal(1, 1, n)
    within = stats.norm.logpdf(values, values.mean()).sum()
    fit = bicpick.laplace_evidence(
        lambda mean: within - n * (mean - values.mean()) ** 2 / 2, lambda mean: stats.norm.logpdf(mean, 0, 2), [0], n
    )
    return fit, within + np.log(2 * np.pi / n) / 2 + stats.norm.logpdf(values.mean(), 0, np.sqrt(4 + 1 / n))


def conjugate_regression(n: int, rng: np.random.Generator) -> tuple[bicpick.Fit, float]:
    """A line with N(0, 4 variance) coefficients and an inverse-gamma(2, 1) variance."""
    X = np.column_stack([np.ones(n), rng.normal(size=n)])
    y = X @ [1, 0.5] + rng.normal(size=n)
    fit = bicpick.laplace_evidence(
        lambda t: -(n * np.log(2 * np.pi * t[2]) + ((y - X @ t[:2]) ** 2).sum() / t[2]) / 2,
        lambda t: stats.norm.logpdf(t[:2], 0, 2 * np.sqrt(t[2])).sum() + stats.invgamma.logpdf(t[2], 2),
        [0, 0, 1],
        n,
        bounds=[(None, None), (None, None), (0, None)],
    )
    precision = X.T @ X + np.eye(2) / 4
    shape, rate = 2 + n / 2, 1 + (y @ y - y @ X @ np.linalg.solve(precision, X.T @ y)) / 2
    volume = -np.linalg.slogdet(4 * precision)[1] / 2
    return fit, volume - n / 2 * np.log(2 * np.pi) + special.gammaln(shape) - shape * np.log(rate)


def main() -> None:
    problems = {
        "Beta-binomial": beta_binomial,
        "Normal mean": normal_mean,
        "Conjugate regression": conjugate_regression,
    }
    rng = np.random.default_rng(0)
    plt.rcParams.update(STYLE)
    figure, panels = plt.subplots(1, 3, figsize=(9.5, 3.3), sharey=True, layout="constrained")
    for axes, (title, problem) in zip(panels, problems.items(), strict=True):
        runs = [[problem(n, rng) for _ in range(N_SAMPLES)] for n in SIZES]
        errors = [[(-fit.bic / 2 - exact, fit.log_evidence - exact) for fit, exact in run] for run in runs]
        bic, laplace = np.median(np.abs(errors), axis=1).T
        axes.loglog(SIZES, bic, "o-", color=WINNER, label="-BIC / 2")
        axes.loglog(SIZES, laplace, "s-", color=MAIN, label="Laplace")
        axes.loglog(SIZES, laplace[-1] * SIZES[-1] / SIZES / 4, ":", color=MUTED, label="slope of 1 / n")
        axes.set(title=title, xlabel="observations, n")
        print(f"{title}: n = 100: BIC {bic[2]:.2g}, Laplace {laplace[2]:.2g}; 10,000: {bic[6]:.2g}, {laplace[6]:.2g}")
    panels[0].set_ylabel("median error in ln evidence")
    panels[2].legend(loc="lower left")
    figure.savefig(Path(__file__).parent.parent / "images/evidence-error.png")


if __name__ == "__main__":
    main()
