"""What the bootstrap adds to the results of `select_mixture` and `select_clusters`."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from numbers import Real
from typing import Any, Self

import pandas as pd

from bicpick.clustering.bootstrap import wording
from bicpick.clustering.bootstrap.intervals import parameter_intervals
from bicpick.clustering.bootstrap.ratio_tests import LEVEL, RatioTest, RatioTester
from bicpick.clustering.bootstrap.refitting import Refitter
from bicpick.clustering.bootstrap.replicates import Replicates
from bicpick.clustering.counts import Counts, checked_counts, described_counts
from bicpick.clustering.em.mixture import Mixture
from bicpick.clustering.mixture.noise import Box
from bicpick.clustering.result import ClusterComparison
from bicpick.clustering.sample import Sample
from bicpick.clustering.search.moves import MomentMoves, Moves
from bicpick.clustering.table.fits import NOT_IDENTIFIED
from bicpick.clustering.table.moves import MembershipMoves
from bicpick.clustering.table.product import TableMixture
from bicpick.core.checks import one_of, whole_number
from bicpick.core.display import Table
from bicpick.core.errors import BicpickError
from bicpick.core.fit import Fit
from bicpick.core.notes import Note, warn_of_doubts
from bicpick.runtime.workers import Workers

MOST_REPLICATES = 100_000
_N_SEARCHED = 3  # The search's fits of a count that give starts.
_ROWS_PER_MODEL, _MOST_REPORTED = 6, 2_000


class BootstrapComparison(ClusterComparison):
    """A comparison of mixtures that can be simulated. `with_bootstrap` attaches the frames that it presents."""

    _fitter: Any
    _noise_box: Box | None = None
    _ratio_tests: pd.DataFrame | None = None
    _intervals: pd.DataFrame | None = None

    @abstractmethod
    def _mixture_of(self, fit: Fit) -> Mixture: ...

    def likelihood_ratio_tests(
        self,
        counts: Counts | None = None,
        *,
        replicates: int = 999,
        family: str | None = None,
        thorough: bool = False,
        stop_early: bool = True,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """The parametric bootstrap likelihood-ratio test of each number of components against one fewer.

        Parameters
        ----------
        counts
            The larger count of each test, among those that were searched. By default from 2 to one more than the
            best, and on for as long as the test rejects at 5%.
        replicates
            The tables to draw for each test. The smallest p-value is 1 / (replicates + 1).
        family
            The one family of all the tests; by default the best fit's.
        thorough
            Whether the data and each replicate get a wider search, which takes several times as long.
        stop_early
            Whether a test ends once it can no longer reject at 5%. That changes no verdict at that level.
        seed
            By default the search's.

        Returns
        -------
        DataFrame
            A row for each count, with `family`, the `statistic` (twice the gain in log-likelihood, from the short
            search that each replicate gets), `best_statistic` (from the best fits found), `p_value`, the sound
            `n_replicates`, `n_exceeding`, `n_failed` and `status`. Its `attrs["notes"]` are the notes.

        Examples
        --------
        >>> import bicpick, numpy as np
        >>> values = np.random.default_rng(0).normal([0, 6], size=(100, 2)).ravel()
        >>> tests = bicpick.select_mixture(values, "1-3").likelihood_ratio_tests(replicates=99)
        >>> (tests["p_value"] <= 0.05).to_dict()
        {2: True, 3: False}
        """
        n_replicates, asked = _checked_replicates(replicates, round(1 / LEVEL) - 1), self._counts_to_test(counts)
        leaders = {fit.details["family"]: fit for fit in reversed(list(self)) if fit.ok}
        chosen = self.best if family is None else one_of("family", family, leaders)
        mixture, sample = self._mixture_of(chosen), Sample(self.data.sample.values, self.data.sample.frequencies)

        def searched(count: int) -> list[Any]:
            fits = [fit for fit in self if fit.ok and fit.details[self.count_key] == count]
            fits.sort(key=lambda fit: self._mixture_of(fit) is not mixture)
            return [self._mixture_of(fit).as_start(fit.model.parameters, sample) for fit in fits[:_N_SEARCHED]]

        unidentified, tests = {fit.details[self.count_key] for fit in self if fit.status == NOT_IDENTIFIED}, {}
        with Workers(self._fitter.jobs) as workers:
            tools = self._tools(mixture, seed, workers, is_thorough=bool(thorough))
            tester = RatioTester(*tools, sample, searched, n_replicates, bool(stop_early))
            for count in asked:
                tests[count] = RatioTest(status=NOT_IDENTIFIED) if count in unidentified else tester.test(count)
                if counts is None and count > self.best.details[self.count_key] and not tests[count].p_value <= LEVEL:
                    break
        frame = pd.DataFrame(tests.values(), pd.Index(tests, name=self.count_key)).drop(columns="best_p_value")
        frame.insert(0, "family", chosen.details["family"])
        is_joined = any(fit.ok and fit.details["n_clusters"] < fit.details[self.count_key] <= count for fit in self)
        notes = wording.ratio_test_notes(
            tests, chosen.details["family"], is_thorough=bool(thorough), is_joined=is_joined
        )
        return _noted(frame, notes, replicates=n_replicates, thorough=bool(thorough), stop_early=bool(stop_early))

    def intervals(
        self,
        level: float = 0.95,
        *,
        replicates: int = 999,
        count: int | None = None,
        family: str | None = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Parametric bootstrap intervals for the best fit's parameters, if its model is the true one.

        Parameters
        ----------
        level
            The confidence level, between 0 and 1.
        replicates
            The tables to draw and refit.
        count, family
            Another fit than the best, as `at` takes them.
        seed
            By default the search's.

        Returns
        -------
        DataFrame
            A row for each `parameter` and `component`, which is a number as in the model, "all" or "noise". It has
            the `column`, an item's `level`, a covariance's `other_column`, the Box-Cox `power` of a mean or variance,
            `estimate`, `std_error`, `lower`, `upper` and `at_boundary`. Its `attrs["notes"]` are the notes.

        Examples
        --------
        >>> import bicpick, numpy as np
        >>> values = np.random.default_rng(0).normal([0, 6], size=(100, 2)).ravel()
        >>> found = bicpick.select_mixture(values, "1-3").intervals(replicates=199)
        >>> found.loc[found["parameter"] == "mean", ["lower", "upper"]].round().abs().to_numpy().tolist()
        [[0.0, 0.0], [6.0, 6.0]]
        """
        if not (isinstance(level, Real) and 0 < level < 1):
            raise BicpickError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
        n_replicates = _checked_replicates(replicates, max(round(2 / (1 - level)) - 1, 19))
        fit = self.at(self.best.details[self.count_key] if count is None else count, family)
        with Workers(self._fitter.jobs) as workers:
            tools = self._tools(self._mixture_of(fit), seed, workers)
            frame, n_failed = parameter_intervals(*tools, fit.model.parameters, float(level), n_replicates)
        notes = wording.interval_notes(frame, fit.name, n_failed, n_replicates)
        return _noted(frame, notes, level=float(level), replicates=n_replicates, n_failed=n_failed)

    def with_bootstrap(
        self, *, tests: bool = True, intervals: bool = True, replicates: int = 999, thorough: bool = False
    ) -> Self:
        """A copy whose text, JSON, report and methods paragraph have the bootstrap's tests and 95% intervals.

        Parameters
        ----------
        tests, intervals
            Whether to add `likelihood_ratio_tests()`, and `intervals()`.
        replicates, thorough
            As those take them.

        Returns
        -------
        The result, with the bootstrap's notes after its own.

        Examples
        --------
        >>> import bicpick, numpy as np
        >>> values = np.random.default_rng(0).normal([0, 6], size=(100, 2)).ravel()
        >>> result = bicpick.select_mixture(values, "1-3").with_bootstrap(replicates=99)
        >>> result.to_dict()["likelihood_ratio_tests"]["rows"][0]["p_value"]
        0.01
        """
        earlier, result = self._bootstrap_notes(), self.with_notes()
        result._intervals = self.intervals(replicates=replicates) if intervals else None
        result._ratio_tests = self.likelihood_ratio_tests(replicates=replicates, thorough=thorough) if tests else None
        result._given_notes = tuple(note for note in self._given_notes if note not in earlier)
        return result.with_notes(after=result._bootstrap_notes())

    def _counts_to_test(self, counts: Counts | None) -> list[int]:
        if not (possible := [count for count in self.counts if count > 1]):
            raise BicpickError("Only 1 component was tried, so there is nothing to test. Search over 1-2 or more.")
        asked = possible if counts is None else [count for count in checked_counts(counts, self.n_obs) if count > 1]
        if not asked or set(asked) - set(possible):
            raise BicpickError(
                "Each count is tested against one fewer, and must have been searched; choose from "
                f"{described_counts(possible)}."
            )
        return asked

    def _tools(
        self, mixture: Mixture, seed: int | None, workers: Workers, *, is_thorough: bool = False
    ) -> tuple[Replicates, Refitter]:
        seed = whole_number(self.seed if seed is None else seed, "seed")
        moves: Moves = MembershipMoves() if isinstance(mixture, TableMixture) else MomentMoves(self.data.columns.scales)
        replicates = Replicates(self.data, mixture, self._noise_box, seed, workers)
        return replicates, Refitter(mixture, moves, workers.stop, is_thorough)

    @property
    def _frames(self) -> dict[str, pd.DataFrame]:
        frames = {"likelihood_ratio_tests": self._ratio_tests, "intervals": self._intervals}
        return {key: frame for key, frame in frames.items() if frame is not None}

    def _bootstrap_notes(self) -> list[Note]:
        return [Note(**note) for frame in self._frames.values() for note in frame.attrs["notes"]]

    def _bootstrap_tables(self, most: int) -> list[Table]:
        tables = [] if self._ratio_tests is None else [wording.ratio_test_table(self._ratio_tests)]
        if self._intervals is not None:
            tables.append(wording.interval_table(self._intervals, _ROWS_PER_MODEL * most))
        return tables

    def _bootstrap_method(self) -> str:
        """It starts with a space, unless it is empty."""
        writers = (wording.ratio_test_method, self._ratio_tests), (wording.interval_method, self._intervals)
        return "".join(f" {write(frame)}" for write, frame in writers if frame is not None)

    def report_tables(self, most: int) -> list[Table]:
        full = {table.title: table for table in self._bootstrap_tables(_MOST_REPORTED // _ROWS_PER_MODEL)}
        return [full.get(table.title, table) for table in super().report_tables(most)]

    def _task_entries(self) -> Mapping[str, Any]:
        entries = dict(super()._task_entries())
        for key, frame in self._frames.items():
            rows = frame.reset_index(drop=frame.index.name is None).to_dict("records")
            entries[key] = {**{name: value for name, value in frame.attrs.items() if name != "notes"}, "rows": rows}
        return entries


def _checked_replicates(replicates: int, least: int) -> int:
    """With fewer than `least`, not one would lie in the tail."""
    if (n_replicates := whole_number(replicates, "replicates", least=least)) > MOST_REPLICATES:
        raise BicpickError(f"The limit is {MOST_REPLICATES:,} replicates; ask for fewer.")
    return n_replicates


def _noted(frame: pd.DataFrame, notes: Iterable[Note], **settings: Any) -> pd.DataFrame:
    """The notes are plain dicts, since pandas writes `attrs` to Parquet as JSON."""
    warn_of_doubts(notes := list(notes))
    frame.attrs = {**settings, "notes": [asdict(note) for note in notes]}
    return frame
