"""The samples are files that users hold. Never edit one, or its expected predictions, to make a test pass."""

import builtins
import copy
import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

import bicpick
from bicpick import BicpickError
from bicpick.output.saved.bases import BASES
from bicpick.output.saved.document import DamagedError, Entry
from bicpick.output.saved.expressions import OPERATIONS
from bicpick.output.saved.files import KINDS, VERSION
from bicpick.output.saved.regression import INVERSE_LINKS
from tests.saved.cases import CASES, SAMPLES, answers

FILES = sorted(SAMPLES.glob("*.json"))
ROWS = pd.read_csv(SAMPLES / "rows.csv")
every_sample = pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)


def sample(name):
    return json.loads((SAMPLES / f"{name}.json").read_text())


@pytest.fixture
def load(tmp_path):
    def from_value(value):
        path = tmp_path / "model.json"
        path.write_bytes(value if isinstance(value, bytes) else json.dumps(value).encode())
        return bicpick.load(path)

    return from_value


@every_sample
def test_a_sample_predicts_what_its_search_did_without_running_code(path, monkeypatch):
    expected = pd.read_csv(path.with_suffix(".csv"), index_col=0)
    answers(bicpick.load(path), ROWS)  # Imports and compiles.
    with monkeypatch.context() as patch:
        for name in ("eval", "compile"):
            patch.setattr(builtins, name, None)
        found = answers(bicpick.load(path), ROWS)
    pd.testing.assert_frame_equal(found, expected, rtol=1e-12, atol=1e-12)


def test_the_samples_cover_the_format():
    text = "".join(path.read_text() for path in FILES)
    forms, rules = ["full", "diagonal", "factors"], ["nearest_centre", "most_probable"]
    names = {
        "kind": KINDS,
        "operation": OPERATIONS,
        "basis": BASES,
        "link": INVERSE_LINKS,
        "form": forms,
        "rule": rules,
    }
    for key, values in names.items():
        assert set(re.findall(rf'"{key}": "(\w+)"', text)) == set(values)
    assert {path.stem for path in FILES} >= set(CASES)
    mixed = sample("clusters-mixed")["model"]
    assert all(mixed[part] for part in ("counts", "categories", "same_in_all"))
    assert any(column["box_cox"] for column in mixed["measurements"]["columns"])
    assert any(column.get("heaps") for column in mixed["columns"])


def test_a_mixture_means_what_the_guide_says():
    model = sample("mixture-t")["model"]
    rows = ROWS[["height", "income"]].dropna()
    centred = rows - [column["centre"] for column in model["columns"]]
    laws = (
        stats.multivariate_t(*pair, model["tail_df"]) for pair in zip(model["means"], model["covariances"], strict=True)
    )
    expected = softmax(np.column_stack([law.logpdf(centred) for law in laws]) + np.log(model["weights"]), axis=1)
    assert bicpick.load(SAMPLES / "mixture-t.json").predict_proba(rows) == pytest.approx(expected, abs=1e-12)


def places(value, path=()):
    """The path and the value of everything in `value`."""
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield (*path, key), child
        yield from places(child, (*path, key))


def replaced(value, path, new):
    """A copy with `new` at `path`, or for `...` with nothing there."""
    value = copy.copy(value)
    if len(path) > 1:
        value[path[0]] = replaced(value[path[0]], path[1:], new)
    elif new is ...:
        del value[path[0]]
    else:
        value[path[0]] = new
    return value


@every_sample
def test_any_missing_key_wrong_type_or_short_list_of_numbers_is_found(path):
    document = json.loads(path.read_text())
    read = KINDS[document["kind"]].read
    kinds = {}  # One place of each kind.
    for place, value in places(document["model"], ("model",)):
        kinds[type(value), *[key for key in place if isinstance(key, str)][-2:]] = place, value
    for place, value in kinds.values():
        damages = [np.nan, 10**400, [{"a": None}] if isinstance(value, dict) else {"a": None}]
        damages += [...] * isinstance(place[-1], str)
        if isinstance(value, list) and value and isinstance(value[0], float) and place[-1] not in ("levels", "heaps"):
            damages += [value[:-1]] * (place[-1] != "knots") + [[*value, "1"]]
        for damage in damages:
            with pytest.raises(DamagedError, match=r"^model"):
                read(Entry(replaced(document, place, damage)))
                pytest.fail(f"{damage} passed at {place}")


@pytest.mark.parametrize("key", ["format", "version", "written_by", "kind", "description", "n_obs", "model"])
def test_a_damaged_heading(load, key):
    for damage in (..., [1]):
        with pytest.raises(BicpickError, match=f"is damaged.*{key}"):
            load(replaced(sample("mixture-t"), (key,), damage))


@pytest.mark.parametrize(
    ("name", "place", "value", "message"),
    [
        ("mixture-t", ("covariances", 0), [[1, 2], [2, 1]], "covariances must be symmetric and positive definite"),
        ("mixture-t", ("weights", 0), 5, "weights must be shares that add up to 1"),
        ("mixture-t", ("clusters",), [1, 1], "no number left out"),
        ("mixture-noise", ("variances", 1, 0), 0, r"model.variances\[1\]\[0\] must be above 0"),
        ("clusters-mixed", ("counts",), [], "lacks the parameters of 'visits'"),
        ("clusters-mixed", ("measurements",), None, "lacks the parameters of 'height'"),
        ("distribution-lognormal", ("parameters", "s"), -1, "parameters must be possible for 'lognorm'"),
        ("distribution-lognormal", ("distribution",), "describe", "SciPy does not have"),
        ("regression-negbin", ("offsets", 0, "value", "operation"), "load", "is 'load', not 'negative'"),
        ("regression-negbin", ("offsets", 0, "value"), "log(share)", "value must be an object"),
        ("regression-negbin", ("average", 0), ..., "average must be of a total weight of 1"),
        ("regression-negbin", ("terms", 0, "variables", 0), 9, "a whole number from 0 to 1"),
        ("regression-binomial", ("classes", 0), ..., "classes must be"),
        ("regression-ordinal", ("best", "thresholds", 0), 99, "thresholds must be in rising order"),
        ("regression-multinomial", ("classes", 0), ..., "linear_predictors must be a list of 1 entry"),
    ],
)
def test_impossible_values(load, name, place, value, message):
    with pytest.raises(BicpickError, match=f"model.json' is damaged: .*{message}"):
        load(replaced(sample(name), ("model", *place), value))


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2", b"\x80\x04\x95", b"[" * 10**5, b"[]", b'{"format": 1}'], ids=len)
def test_other_files(load, content):
    with pytest.raises(BicpickError, match="not a saved model"):
        load(content)


def test_a_file_that_is_cut_short_newer_or_absent(load, tmp_path):
    with pytest.raises(BicpickError, match=r"damaged.*not valid JSON at line \d+"):
        load(FILES[0].read_bytes()[:-200])
    with pytest.raises(BicpickError, match=rf"version {VERSION + 1} of the format.*Upgrade bicpick"):
        load({"format": "bicpick model", "version": VERSION + 1})
    with pytest.raises(BicpickError, match="Cannot read .*No such file"):
        bicpick.load(tmp_path / "absent.json")
