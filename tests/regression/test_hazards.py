"""Nesting, formula arithmetic, codes for missing, telling rows, the meaning of n, and limits of size and time."""

import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import bicpick
from bicpick import BicpickError, select_regression
from bicpick.regression.design.codes import ColumnEnds
from bicpick.regression.design.reader import DesignReader
from bicpick.regression.fitters.glm import GlmFitter
from bicpick.regression.search import anchored, branch_and_bound, strategy
from tests.regression.naive import codes, message

pytestmark = pytest.mark.filterwarnings("ignore::bicpick.BicpickWarning")


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({name: random.choice(list("pqr"), 300) for name in "abc"})
    frame[["x", "z", "y"]] = random.normal(size=(300, 3))
    return frame.assign(own=frame.a + frame.b, flag=(frame.z > 0).astype(object))


@pytest.mark.parametrize(
    ("terms", "models"),
    [
        ("a/b", ["a", "a + a:b"]),
        ("b %in% a", ["a", "a + a:b"]),
        ("a/own", ["a", "a + a:own"]),
        ("a/x", ["a", "a + a:x"]),
        ("a/b/c", ["a", "a + a:b", "a + a:b + a:b:c"]),
        ("a/(b + x)", ["a", "a + a:b", "a + a:x", "a + a:b + a:x"]),
        ("a/b + b", ["a", "b", "a + b", "a + b + a:b"]),
    ],
)
@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_nesting(table, terms, models, tmp_path):
    result = select_regression(f"y ~ {terms}", table)
    peers = {name: smf.ols(f"y ~ {name}", table).fit() for name in models}
    assert result.n_models == len(models) + 1 and "terms_added" not in codes(result)
    bics = {fit.name: fit.bic for fit in result if fit.name in peers}
    assert bics == pytest.approx({name: peer.bic + np.log(300) for name, peer in peers.items()})
    select_regression(f"y ~ {terms}", table, force=models[-1].split(" + ")).save(tmp_path / "model.json")
    assert bicpick.load(tmp_path / "model.json").predict(table) == pytest.approx(peers[models[-1]].predict())


@pytest.mark.parametrize(
    ("term", "twin"),
    [
        ("exp10(x)", lambda f: 10**f.x),
        ("I(-(x > 1) * x)", lambda f: -1.0 * (f.x > 1) * f.x),
        ("I(~flag * x)", lambda f: (f.z <= 0) * f.x),
        ("np.add(x > 0, z > 0)", lambda f: 1.0 * (f.x > 0) + (f.z > 0)),
    ],
)
def test_arithmetic(table, term, twin, tmp_path):
    result = select_regression(f"y ~ {term}", table, force=[term])
    peer = smf.ols("y ~ v", table.assign(v=twin(table))).fit()
    assert result.coefficients["estimate"].tolist() == pytest.approx(peer.params.tolist())
    result.save(tmp_path / "model.json")
    assert bicpick.load(tmp_path / "model.json").predict(table) == pytest.approx(peer.predict())


def test_hashed_is_a_factor(table):
    fit = select_regression("y ~ hashed(a, levels=1000)", table, force="hashed(a, levels=1000)").best
    assert fit.bic == pytest.approx(smf.ols("y ~ a", table).fit().bic + np.log(300))


@pytest.mark.parametrize(
    ("terms", "said"),
    [
        ("exp(x)^2", r"write I\(exp\(x\)\^2\)"),
        ("(x - 1)^2", r"write I\(x\^2\)"),
        ("exp(x, z)", "only 1 argument"),
        ("np.maximum(x, z, y)", "only 2 arguments"),
        ("x - offset(z)", "subtracted"),
        ("(x + z)^0.5", "whole number"),
    ],
)
def test_arithmetic_that_would_be_ignored_is_refused(table, terms, said):
    with pytest.raises(BicpickError, match=said):
        select_regression(f"y ~ {terms}", table)


@pytest.mark.parametrize(
    ("formula", "shape"),
    [
        ("x1 ~ .^3", (200, 100)),
        ("x1 ~ (. - x2) * (.) * (.)", (200, 100)),
        ("x1 ~ .", (6, 20_002)),
        ("x1 ~ .", (40, 2_000)),
    ],
)
def test_too_large_is_refused_before_any_column_is_encoded(formula, shape, monkeypatch):
    monkeypatch.setattr(DesignReader, "learn", None)
    monkeypatch.setattr("bicpick.regression.design.reader.MOST_FACTOR_CELLS", 70_000)
    with pytest.raises(BicpickError, match="past the limit"):
        select_regression(formula, np.ones(shape))


def test_a_high_power_of_few_terms_is_within_the_limits(table):
    assert len(select_regression("y ~ (x + z + flag)^30", table).inclusion) == 7


_SPREAD = np.random.default_rng(0).lognormal(0.3, 0.35, 200).round(2)
_AGES, _RATINGS = np.resize(np.arange(18, 86), 200), np.resize(np.arange(1, 6), 200)


@pytest.mark.parametrize(
    ("values", "extra", "said"),
    [
        (_SPREAD, [99] * 8, "99 in 8 rows"),
        (_SPREAD, [-999], "-999 in 1 row"),
        (_SPREAD, [99.9] * 3 + [-9] * 3, "-9 and 99.9 in 6 rows"),
        (_SPREAD - 2, [-9999, 1e20], "-9999 and 1"),
        (_AGES, [99] * 20, "99 in 20 rows"),
        (_AGES, [-1] * 20, "-1 in 20 rows"),
        (_RATINGS, [8] * 3 + [9] * 4, "8 and 9 in 7 rows"),
        (_AGES, [99], None),
        (np.arange(100), [99] * 3, None),
        (_RATINGS - 2, [], None),
        (_RATINGS, [9], None),
        (3 * _RATINGS - 6, [], None),
        (_SPREAD, [57] * 8, None),
    ],
)
def test_codes_for_missing(values, extra, said):
    frame = pd.DataFrame({"v": np.r_[values, extra]})
    whole, merged = (
        ColumnEnds.of(frame, ["v"]),
        ColumnEnds.of(frame[:50], ["v"]).merge(ColumnEnds.of(frame[50:], ["v"])),
    )
    for notes in (whole.notes(), merged.notes()):
        assert (said in notes[0].message) if said else not notes


def test_a_code_is_found_in_any_role_and_on_dask(table):
    frame = table.assign(v=table.x.abs().mask(table.index > 290, 999))
    for formula in ("v ~ z", "y ~ log(v)", "y ~ z + offset(v)"):
        assert "'v' has 999 in 9 rows" in message(select_regression(formula, frame), "missing_code")
    assert "999 in 9 rows" in message(select_regression("y ~ v", dd.from_pandas(frame, npartitions=3)), "missing_code")
    assert "missing_code" not in codes(select_regression("y ~ z", frame))


@pytest.mark.parametrize(
    ("family", "changes", "said"),
    [
        ("gaussian", {7: {"a": "A", "y": 12}}, "'a' is in .* without row 8"),
        ("gaussian", {7: {"a": "s", "y": 9}, 9: {"a": "s", "y": 9}}, "'a' is in .* without rows 8 and 10"),
        ("gaussian", {7: {"x": 40, "y": 9}, 9: {"x": 40, "y": 9}}, "'x' is in .* without rows 8 and 10"),
        ("gaussian", {7: {"z": 400}}, "'z' is out .* without row 8"),
        ("poisson", {7: {"x": 30, "y": 4}}, "'x' is in .* without row 8"),
        ("gaussian", {7: {"a": "s"}, 9: {"z": 12, "y": 6}}, None),
    ],
)
def test_a_term_that_turns_on_one_or_two_rows(table, family, changes, said):
    frame = table.assign(y=table.y + table.z / 2)
    frame.loc[0, "x"] = np.nan  # Rows are named by their place in the input.
    for row, cells in changes.items():
        frame.loc[row, list(cells)] = list(cells.values())
    if family == "poisson":
        frame["y"] = np.where(frame.index == 7, 50, np.random.default_rng(0).poisson(2, 300))
    result = select_regression("y ~ a + x + z", frame, family)
    if said is None:
        assert "influential_rows" not in codes(result)
    else:
        assert pd.Series(message(result, "influential_rows")).str.contains(said).all()


def test_the_reported_leads_are_those_of_refitting(table):
    frame = table.copy()
    frame.loc[7, ["a", "y"]] = "A", 12
    leads = [smf.ols("y ~ 1", f).fit().bic - smf.ols("y ~ a", f).fit().bic for f in (frame, frame.drop(7))]
    said = message(select_regression("y ~ a", frame), "influential_rows")
    assert f"in by {leads[0]:.1f}, but out by {-leads[1]:.1f}" in said
    many = select_regression("y ~ a", frame, frequencies=np.where(frame.index == 7, 5, 1))
    assert "influential_rows" not in codes(many)


def test_trials_or_rows():
    frame = pd.DataFrame({"g": np.tile([0, 1], 4), "m": 1000, "s": np.tile([500, 526], 4)})
    for formula, options in (("s ~ g", {"trials": "m"}), ("cbind(s, m - s) ~ g", {})):
        for data in (frame, dd.from_pandas(frame, npartitions=2)):
            said = message(select_regression(formula, data, "binomial", **options), "trials_or_rows")
            assert "8,000 trials, the model that drops g" in said
    cases = pd.concat([frame.assign(y=1, f=frame.s), frame.assign(y=0, f=frame.m - frame.s)])
    by_case = select_regression("y ~ g", cases, "binomial", frequencies="f")
    assert f"better by {by_case.rows[1].delta:.1f}" in said and "trials_or_rows" not in codes(by_case)
    clear = frame.assign(s=np.tile([500, 600], 4))
    assert "trials_or_rows" not in codes(select_regression("s ~ g", clear, "binomial", trials="m"))


@pytest.mark.parametrize("average", [True, False])
def test_fits_that_never_end_are_stopped(table, average, monkeypatch):
    fit = GlmFitter.fit

    def endless_if_full(self, chosen):
        while chosen.all(axis=1).any() and not self.workers.stop[0]:
            time.sleep(0.01)
        return fit(self, chosen)

    search = ("flag ~ x + y + a + b + c", table, "binomial", average)
    exact = select_regression(*search)
    monkeypatch.setattr(GlmFitter, "fit", endless_if_full)
    monkeypatch.setattr(strategy, "_LEAST_SECONDS", 0.2)
    monkeypatch.setattr(strategy, "LEAST_DESCENT", 0.2)
    result = select_regression(*search, time_limit=0.1)
    assert not result.proven_best and "time limit of 0.1 s" in message(result, "not_proven")
    assert result.best.bic == pytest.approx(exact.best.bic) and not result.exhaustive


@pytest.mark.parametrize(("n_columns", "is_feasible"), [(40, True), (150, False)])
def test_only_a_hopeless_proof_is_given_up(n_columns, is_feasible, monkeypatch):
    """On a clock that stands still, but for the trial's share of the time passing in the first round."""
    start, readings = strategy.now(), iter([0.0, 0.0])
    monkeypatch.setattr(branch_and_bound, "now", lambda: start + next(readings, 10.0))
    monkeypatch.setattr(branch_and_bound, "_MOST_PROBES", 4)
    monkeypatch.setattr(strategy, "_PATIENCE", 0)
    x, noise = np.split(np.random.default_rng(0).normal(size=(400, n_columns + 1)), [-1], axis=1)
    y = x[:, : 10 if is_feasible else None].sum(axis=1, keepdims=True) / 8 + noise
    result = select_regression("x1 ~ .", np.hstack([y, x]), average=False)
    assert result.proven_best if is_feasible else "a trial showed" in message(result, "not_proven")


def test_anchored_chains_find_the_exact_probabilities(monkeypatch):
    random = np.random.default_rng(3)
    frame = pd.DataFrame(random.normal(size=(400, 7))).add_prefix("x").assign(g=np.arange(400) % 35)
    frame = frame.assign(total=frame.x0 + frame.x1, y=frame.g % 5 + 0.08 * frame.x0 + 0.12 * frame.x2 + frame.x3)
    frame["y"] += 0.13 * frame.x3 * frame.x4 + random.normal(size=400)
    search = ("y ~ . - g + C(g) + x3:x4 + x5:x6", frame)
    options = {"prior": "beta-binomial", "max_terms": 6}
    exact, parts, near = select_regression(*search, **options), [], anchored.AnchoredSpace.near
    monkeypatch.setattr(strategy, "expected_seconds", lambda _: np.inf)
    monkeypatch.setattr(anchored.AnchoredSpace, "near", lambda *given: parts.append(near(*given)) or parts[0])
    sampled = select_regression(*search, **options)
    assert parts[0].anchors.sum() == 2 and sampled.inclusion == pytest.approx(exact.inclusion, abs=0.025)
