"""Searches that between them use every part of the format.

`python tests/saved/cases.py` adds a sample for any case that has none. A sample that exists is never written again.
"""

import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import bicpick

SAMPLES = Path(__file__).parent / "samples"
SIZES = ["height", "income"]
WIDE = [f"w{j}" for j in range(10)]
NOISE = [f"n{j}" for j in range(8)]
TRANSFORMS = (
    "poly(height, 2) * member + poly(rating, 2, raw=True) + bs(log(income), df=4, extrapolation='extend') "
    "+ cr(w0, df=3, constraints='center') + cc(w1, df=3, constraints='center') + scale(w2):C(colour, contr.sum) "
    "+ C(np.where(w3 > 0, 'high', 'low'), Treatment('low')) + colour.isin(['red', 'blue']):w4"
)
_UNARY = (
    "negative absolute sign square sqrt cbrt reciprocal exp exp2 expm1 log log2 log10 log1p floor ceil trunc rint sin "
    "cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh deg2rad"
)
ARITHMETIC = " + ".join(
    [
        *(f"{k} * np.{name}(share)" for k, name in enumerate(_UNARY.split(), 1)),
        "np.arccosh(1 + share) - w0 / 3 + share ** w1 + w2 // 0.5 + w3 % 2 + np.clip(w4, -1, 1)",
        "np.minimum(w0, w1) + 2 * np.maximum(w0, w1) + np.hypot(w2, w3) + np.arctan2(w2, w3)",
        "((w5 < 0) & ~member) + 2 * ((rating <= 2) | (rating >= 4)) + 4 * np.logical_xor(member, colour != 'red')",
    ]
)


@cache
def table():
    """Two groups that differ in a column of every kind, but not in `coin`, `share` and the `NOISE`."""
    random = np.random.default_rng(1)
    groups = random.random(240) < 0.35
    frame = pd.DataFrame(
        {
            "height": random.normal(6.0 * groups - 3),
            "income": random.lognormal(3 + 2 * groups, 0.8),
            "spend": random.lognormal(2 + groups, 0.7) * (random.random(240) < 0.4 + 0.4 * groups),
            "visits": random.negative_binomial(6, 6 / (9 + 12 * groups)),
            "rating": np.rint(random.normal(2.3 + 1.4 * groups)).clip(1, 5),
            "colour": np.array(["red", "green", "blue"])[random.binomial(2, 0.2 + 0.6 * groups)],
            "member": random.random(240) < 0.2 + 0.6 * groups,
        }
    )
    wide = random.normal(size=(240, 1)) * np.linspace(1, 2, 10) + random.normal(size=(240, 10)) / 2
    wide += groups[:, None] * np.resize([1, -1], 10) * 0.7
    coin = random.choice(["heads", "tails"], 240)
    frame = frame.join(pd.DataFrame(wide, columns=WIDE)).assign(coin=coin, share=random.beta(8, 8, 240))
    return frame.join(pd.DataFrame(random.normal(size=(240, len(NOISE))), columns=NOISE)).round(3)


def new_rows():
    """Rows between the groups too, where memberships are in doubt, and rows with gaps."""
    rows = table()[:16].copy()
    rows.loc[8:, "height"], rows.loc[8:, "income"] = np.linspace(-0.5, 1.5, 8), np.linspace(30, 100, 8)
    return rows.mask(np.eye(*rows.shape, dtype=bool)[::-1] & (rows.index % 2 == 0)[:, None])


def regression(formula, family="gaussian", **options):
    return lambda frame: bicpick.select_regression(formula, frame, family, **options)


CASES = {
    "kmeans-nearest": lambda frame: bicpick.select_kmeans(frame[SIZES], 3, ["EEI"], refine=False),
    "kmeans-probable": lambda frame: bicpick.select_kmeans(frame[SIZES], 2, ["VVV-t"]),
    "mixture-noise": lambda frame: bicpick.select_mixture(frame[SIZES], 2, ["VVI"], noise=True),
    "mixture-t": lambda frame: bicpick.select_mixture(frame[SIZES], 2, ["VVV-t"]),
    "clusters-mixed": lambda frame: bicpick.select_clusters(
        frame.drop(columns=WIDE), 2, types={"visits": "count", "rating": "ordinal"}
    ),
    "clusters-factors": lambda frame: bicpick.select_clusters(frame[WIDE], 2),
    "regression-transforms": regression(f"spend ~ {TRANSFORMS}", max_terms=20, prior=0.9),
    "regression-arithmetic": regression(f"spend ~ 0 + colour + offset({ARITHMETIC})", weights="rating"),
    "regression-binomial": regression("coin ~ height + colour + C(rating)", "binomial"),
    "regression-negbin": regression("visits ~ height * member + offset(log(share))", "negbin"),
    "regression-gaps": lambda frame: bicpick.select_regression(
        "spend ~ height + colour/log(income) + poly(w0, 2) + C(rating, contr.sum) + member + n7",
        frame.mask((np.arange(frame.size).reshape(frame.shape) % 11 == 0) & ~frame.columns.isin(["spend", "n7"])),
        missing="keep",
        reference={"member": True},
        force=["height", "colour:log(income)", "C(rating, contr.sum)"],
    ),
    "regression-probit": regression("member ~ height + coin", "probit"),
    "regression-cloglog": regression("member ~ height + coin", "cloglog"),
    "regression-ordinal": regression("rating ~ height + colour + offset(share)", "ordinal"),
    "regression-multinomial": regression("colour ~ height + C(rating) + coin", "multinomial"),
    "regression-cox": regression("Surv(income, member) ~ height + colour + strata(coin)", "cox"),
    "regression-grouped-gaussian": regression("height ~ member + coin + (1 | visits)"),
    "regression-grouped-poisson": regression("visits ~ height + coin + (1 | colour)", "poisson"),
    "distribution-lognormal": lambda frame: bicpick.select_distribution(frame["income"], families=["lognormal"]),
    "distribution-zi": lambda frame: bicpick.select_distribution(frame["visits"], families=["zi_negbin"]),
    "distribution-amounts": lambda frame: bicpick.select_distribution(frame["spend"], families=["zi_gamma"]),
    "distribution-mixture": lambda frame: bicpick.select_distribution(frame["height"], families=["normal_mixture"]),
    "distribution-truncated": lambda frame: bicpick.select_distribution(
        frame["income"], families=["gpd"], truncation=(1, None)
    ),
}


@cache
def result_of(name):
    return CASES[name](table())


def answers(model, rows):
    """All that a result's model, or a loaded one, says of these rows."""
    if isinstance(model, bicpick.DistributionComparison):
        return pd.DataFrame({"prediction": model.best.model.cdf(rows[model.column])})
    if isinstance(model, bicpick.ClusterComparison):
        model = model.best.model
    found = _named("prediction", model.predict(rows))
    if hasattr(model, "predict_proba"):
        found = found.join(pd.DataFrame(model.predict_proba(rows)).add_prefix("probability_"))
    if hasattr(model, "has_average") or isinstance(model, bicpick.RegressionComparison):
        found = found.join(_named("average", model.predict(rows, average=True)))
    return found


def _named(name, values):
    return pd.DataFrame({name: values}) if np.ndim(values) == 1 else pd.DataFrame(values).add_prefix(f"{name}_")


if __name__ == "__main__":
    warnings.simplefilter("ignore", bicpick.BicpickWarning)
    if not (SAMPLES / "rows.csv").exists():
        new_rows().to_csv(SAMPLES / "rows.csv", index=False)
    for name in (name for name in CASES if not (SAMPLES / f"{name}.json").exists()):
        result_of(name).save(SAMPLES / f"{name}.json")
        answers(result_of(name), pd.read_csv(SAMPLES / "rows.csv")).to_csv(SAMPLES / f"{name}.csv")
