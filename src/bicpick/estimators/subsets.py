"""`SubsetRegressor` and `SubsetClassifier`."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.feature_selection import SelectorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from bicpick.core.checks import one_of
from bicpick.core.errors import BicpickError
from bicpick.core.notes import quoted
from bicpick.data.frames import as_frame, is_number_column
from bicpick.estimators.base import RandomState, SearchEstimator
from bicpick.regression.design.encoding import INTERCEPT
from bicpick.regression.families import family_named
from bicpick.regression.model_space import Floats
from bicpick.regression.select import ModelPrior, select_regression

_SEARCH_OPTIONS = ("average", "criterion", "prior", "force", "max_terms", "missing", "ebic_gamma", "time_limit")


class _SubsetModel(SelectorMixin, SearchEstimator):
    def __init__(
        self,
        *,
        criterion: str = "bic",
        average: bool = True,
        predict_with: str = "best",
        prior: ModelPrior = "uniform",
        force: str | Iterable[str] | None = None,
        max_terms: int | None = None,
        missing: str = "drop",
        ebic_gamma: float = 1.0,
        time_limit: float = 60.0,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.criterion = criterion
        self.average = average
        self.predict_with = predict_with
        self.prior = prior
        self.force = force
        self.max_terms = max_terms
        self.missing = missing
        self.ebic_gamma = ebic_gamma
        self.time_limit = time_limit
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.allow_nan = str(self.missing).strip().lower() == "keep"
        return tags

    def _search(
        self, X: Any, response: Any, name: object, family: str, sample_weight: ArrayLike | None
    ) -> tuple[Floats, float]:
        """Run the search, and return a coefficient for each column and the intercept."""
        self._predicts_average = one_of("predict_with", self.predict_with, {"best": False, "average": True})
        if self._predicts_average and not self.average:
            raise BicpickError("predict_with='average' needs the probability of every model; set average=True.")
        self._factors = _factor_places(X)
        frame = self._table(X, fitting=True)
        check_consistent_length(frame, response)
        label = _response_name(name, frame.columns)
        result = select_regression(
            f"`{label}` ~ .",  # The dot brings in the columns without their names being read as formula text.
            pd.concat([frame, pd.Series(response, name=label)], axis=1),
            family,
            frequencies=_frequencies(sample_weight, response),
            seed=self._seed(),
            jobs=self._jobs(),
            **{option: getattr(self, option) for option in _SEARCH_OPTIONS},
        )
        if dropped := next((note for note in result.notes if note.code == "columns_dropped"), None):
            raise BicpickError(f"X has columns that cannot be predictors. {dropped} Drop or encode them first.")
        self.comparison_ = result
        terms = pd.Index([f"`{name}`" if name == INTERCEPT else name for name in frame.columns])
        self.support_ = terms.isin(result.best.model.terms)
        self.inclusion_ = result.inclusion and np.array([result.inclusion.get(term, 0.0) for term in terms])
        return self._coefficients(terms)

    def _coefficients(self, terms: pd.Index) -> tuple[Floats, float]:
        if self._predicts_average:
            estimates = self.comparison_.averaged_coefficients.set_index("term")["mean_all"]
        else:  # An aliased column has no estimate, and no part in the predictions.
            estimates = self.comparison_.coefficients.set_index("term")["estimate"].dropna()
        slopes = estimates[~estimates.index.duplicated()].reindex(terms, fill_value=0.0).to_numpy(copy=True)
        slopes[terms.isin(terms[self._factors]) & terms.isin(estimates.index)] = np.nan
        return slopes, float(estimates[INTERCEPT])

    def _table(self, X: Any, *, fitting: bool = False) -> pd.DataFrame:
        """X as named columns. Factors stay as they are, so that each is chosen or left whole."""
        if not self._factors:
            return self._numbers(X, fitting=fitting)
        validate_data(self, X, reset=fitting, skip_check_array=True)
        frame = as_frame(X).set_axis(self._names(), axis=1).reset_index(drop=True)
        if (gaps := list(frame.columns[frame.isna().any()])) and not self.__sklearn_tags__().input_tags.allow_nan:
            raise BicpickError(f"X has missing values in {quoted(gaps)}; impute them, or set missing='keep'.")
        return frame.astype(dict.fromkeys(frame.columns.delete(self._factors), np.float64))

    def _mean_response(self, X: Any) -> Floats:
        check_is_fitted(self)
        return self.comparison_.predict(self._table(X), average=self._predicts_average)

    def _get_support_mask(self) -> NDArray[np.bool_]:
        check_is_fitted(self)
        return self.support_


def _score_of_known(metric: Any, y: Any, found: NDArray[Any], is_known: NDArray[np.bool_], weights: Any) -> float:
    """So that a category which only the test rows have does not cost a fold its score."""
    check_consistent_length(y, found, weights)
    if not is_known.any():
        return np.nan
    weights = None if weights is None else np.asarray(weights)[is_known]
    return float(metric(np.asarray(y)[is_known], found[is_known], sample_weight=weights))


def _factor_places(X: Any) -> list[int]:
    """The columns of a table that are neither numbers nor true and false. An array has none."""
    columns = [column for _, column in as_frame(X).items()] if hasattr(X, "columns") else []
    return [place for place, column in enumerate(columns) if not (is_number_column(column) or column.dtype.kind == "b")]


def _response_name(name: object, taken: pd.Index) -> str:
    """The response's own name where backticks can quote it, made distinct from the columns'."""
    label = name if isinstance(name, str) and name and "`" not in name else "y"
    while label in taken:
        label += "_"
    return label


def _frequencies(sample_weight: ArrayLike | None, response: Any) -> Floats | None:
    if sample_weight is None:
        return None
    counts = np.asarray(sample_weight, dtype=np.float64)
    if counts.shape != (len(response),):
        raise BicpickError(f"sample_weight has shape {counts.shape}; give one number for each row of y.")
    if not np.all((counts >= 0) & (counts == np.rint(counts))) or not counts.any():
        raise BicpickError(
            "sample_weight counts how often each row occurred, which sets the n of BIC, so it must be whole numbers, "
            "none negative and not all zero. For inverse variances use bicpick.select_regression(weights=...)."
        )
    return counts


class SubsetRegressor(RegressorMixin, _SubsetModel):
    """A regression on the best subset of the columns, and a selector of that subset.

    The parameters are those of `bicpick.select_regression`; `family` is "gaussian", "poisson",
    "negbin" or "gamma". `predict_with` is "best" for the winner or "average" for the posterior
    average of all models, and `coef_` and `intercept_` follow it.

    After `fit`, `coef_`, `support_` and `inclusion_` have one entry for each column of X, and
    `comparison_` is the whole result.

    >>> X = np.random.default_rng(0).normal(size=(200, 4))
    >>> model = SubsetRegressor().fit(X[:, :3], 2 * X[:, 1] + X[:, 3])
    >>> model.get_feature_names_out().tolist()
    ['x1']
    """

    def __init__(
        self,
        family: str = "gaussian",
        *,
        criterion: str = "bic",
        average: bool = True,
        predict_with: str = "best",
        prior: ModelPrior = "uniform",
        force: str | Iterable[str] | None = None,
        max_terms: int | None = None,
        missing: str = "drop",
        ebic_gamma: float = 1.0,
        time_limit: float = 60.0,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.family = family
        super().__init__(
            criterion=criterion,
            average=average,
            predict_with=predict_with,
            prior=prior,
            force=force,
            max_terms=max_terms,
            missing=missing,
            ebic_gamma=ebic_gamma,
            time_limit=time_limit,
            random_state=random_state,
            n_jobs=n_jobs,
        )

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Search the subsets. `sample_weight` counts how often each row occurred."""
        if family_named(self.family).has_classes:
            raise BicpickError("For an outcome with two classes use SubsetClassifier.")
        response = validate_data(self, y=y, y_numeric=True)
        self.coef_, self.intercept_ = self._search(X, response, getattr(y, "name", None), self.family, sample_weight)
        return self

    def predict(self, X: Any) -> Floats:
        """The mean response for each row; NaN, with a warning, for an unseen category."""
        return self._mean_response(X)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """R squared over the rows that have a prediction."""
        means = self._mean_response(X)
        return _score_of_known(r2_score, y, means, ~np.isnan(means), sample_weight)


class SubsetClassifier(ClassifierMixin, _SubsetModel):
    """An unpenalised logistic regression of two classes on the best subset of the columns, and a selector of it.

    The parameters and fitted attributes are those of `SubsetRegressor`, with `classes_`. As in
    `LogisticRegression`, `coef_` has shape (1, columns) and is for the log odds of `classes_[1]`.

    >>> X = np.random.default_rng(0).normal(size=(200, 4))
    >>> model = SubsetClassifier().fit(X[:, :3], X[:, 1] + X[:, 3] > 0)
    >>> model.get_support().tolist()
    [False, True, False]
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Search the subsets. `sample_weight` counts how often each row occurred."""
        labels = validate_data(self, y=y)
        check_classification_targets(labels)
        classes, codes = np.unique(labels, return_inverse=True)
        if len(classes) > 2:
            raise BicpickError(
                f"Only binary classification is supported. y has {len(classes):,} classes; for those, "
                "wrap this in OneVsRestClassifier."
            )
        if np.count_nonzero(np.bincount(codes, _frequencies(sample_weight, codes))) < 2:
            raise BicpickError("All the rows that carry weight are of one class; give rows of two.")
        response = pd.Categorical.from_codes(codes, classes)
        slopes, intercept = self._search(X, response, getattr(y, "name", None), "binomial", sample_weight)
        self.classes_, self.coef_, self.intercept_ = classes, slopes[None], np.array([intercept])
        return self

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each of `classes_`, for each row."""
        chances = self._mean_response(X)
        return np.column_stack([1 - chances, chances])

    def predict(self, X: Any) -> NDArray[Any]:
        """The more probable class of each row; NaN, with a warning, for an unseen category."""
        labels, is_known = self._classified(X)
        return labels if is_known.all() else np.where(is_known, labels.astype(object), np.nan)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy over the rows that have a prediction."""
        return _score_of_known(accuracy_score, y, *self._classified(X), sample_weight)

    def _classified(self, X: Any) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        chances = self.predict_proba(X)
        return self.classes_[chances.argmax(axis=1)], ~np.isnan(chances[:, 1])
