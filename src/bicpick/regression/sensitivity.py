"""Does the choice of terms turn on one or two rows, or on what n counts? Both checks see only the family's fitter."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from bicpick.core.comparison import NEAR_TIE
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, listed
from bicpick.data.frames import rows_named
from bicpick.regression.design.aliasing import TermLayout
from bicpick.regression.design.data import RegressionData
from bicpick.regression.design.encoding import crossed
from bicpick.regression.model_space import Floats, Integers, Masks, Space
from bicpick.regression.search.deadline import until
from bicpick.regression.search.local import descend_from
from bicpick.regression.search.problem import Problem, ScoreCache
from bicpick.runtime.jit import now

_FEW = 2
_RARE = 5  # A rare level has at most a fifth of the average level's rows.
_FAR_SHARE, _FAR_SQUARED = 0.2, 9  # A far value's part of its column's sum of squares, and its squared z score.
_LEAST_SHIFT = 10.0  # In the score. Any two rows can tip a term that is on the verge.
_MOST_TERMS, _MOST_GROUPS, _MOST_NAMED = 100, 10, 4
_LEAST_SECONDS = 2.0
_GLANCE = 2_000


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """`space_at` gives the models and their penalties for a number of observations."""

    data: RegressionData
    layout: TermLayout
    problem: Problem
    space_at: Callable[[int], Space]
    winner: Masks

    def notes(self, time_limit: float) -> list[Note]:
        notes, deadline = list[Note](), now() + max(time_limit / 4, _LEAST_SECONDS)
        found = list[str]()
        is_finished = False
        with until(deadline, self.problem.workers):
            notes.extend(self._trials_notes())
            found.extend(self._fragile_terms() if self.data.rows.is_in_memory else ())
            is_finished = True
        if found:
            more = f"; and {len(found) - _MOST_NAMED} more" * (len(found) > _MOST_NAMED)
            message = (
                f"One or two rows decide a term: {'; '.join(found[:_MOST_NAMED])}{more}. Check those rows, merge rare "
                "levels or transform far values, and report the result with and without them."
            )
            notes.append(Note("influential_rows", message, doubt=True, gist="One or two rows decide a term."))
        if not is_finished:
            message = "The check for terms that rest on one or two rows ran out of time. Raise the time limit for it."
            notes.append(Note("influence_unchecked", message))
        return notes

    def _label(self, place: int) -> str:
        return self.data.spec.encoding.labels[self.layout.free[place]]

    def _penalised_for(self, n_obs: int) -> Space:
        """The same models."""
        return Space(self.problem.space.rules._replace(rank_penalty=self.space_at(n_obs).rules.rank_penalty))

    def _trials_notes(self) -> Iterator[Note]:
        n_obs, n_trials = self.data.spec.family.n_obs(self.data), self.data.summary.counts.n_trials
        if n_trials <= n_obs:
            return
        cache = ScoreCache(replace(self.problem, space=self._penalised_for(n_trials)))
        descend_from(cache, self.winner)
        descend_from(cache, np.zeros_like(self.winner))
        other = cache.best(1)[0]
        if (lead := float(np.subtract(*cache.score(np.array([self.winner, other]))))) >= NEAR_TIE:
            changes = (("drops", self.winner & ~other), ("adds", other & ~self.winner))
            how = (
                f"{verb} {listed(map(self._label, np.flatnonzero(own).tolist()))}" for verb, own in changes if own.any()
            )
            message = (
                f"The choice turns on what n counts. Here it is the {n_obs:,} rows, as in R. With n = {n_trials:,} "
                f"trials, the model that {' and '.join(how)} is better by {lead:.1f}. If the trials are separate "
                "cases, give one row for each outcome with its count in frequencies (--frequencies). Say which n you "
                "used."
            )
            yield Note("trials_or_rows", message, doubt=True)

    def _fragile_terms(self) -> Iterator[str]:
        """All suspect rows are left out at once. Only for a term that then changes sides are they tried in turn."""
        rows, space = self.data.sample.rows, self.problem.space
        cases = rows.filled("trials") * (1 if self.data.spec.is_survey else rows.filled("frequencies"))
        suspects: dict[int, list[Integers]] = {}
        for place in np.argsort(~self.winner, kind="stable").tolist():
            groups = self._unusual_rows(place, cases) if len(suspects) < _MOST_TERMS else []
            if groups and space.allows(self._flipped([place])[0]):
                suspects[place] = groups[:_MOST_GROUPS]
        if not suspects:
            return
        places, every = list(suspects), [group for groups in suspects.values() for group in groups]
        leads = self._leads(self.problem, places)
        shifted = self._leads_without(np.unique(np.concatenate(every)), places)
        for place, lead, rough in zip(places, leads, shifted, strict=True):
            if not (np.isfinite(lead) and lead >= 0) or rough > min(lead - _LEAST_SHIFT / 2, _LEAST_SHIFT / 2):
                continue
            least, dropped = self._most_telling(place, suspects[place], lead, cases)
            if _is_reversed(lead, least):
                assert self.data.places is not None
                where, side = rows_named(self.data.places[dropped].to_numpy()), "in" if self.winner[place] else "out"
                opposite = "out" if self.winner[place] else "in"
                yield f"'{self._label(place)}' is {side} by {lead:.1f}, but {opposite} by {-least:.1f} without {where}"

    def _most_telling(self, place: int, groups: list[Integers], lead: float, cases: Floats) -> tuple[float, Integers]:
        """The least lead without one of the groups or, if none is enough, without the most telling and another."""
        tried = [(float(self._leads_without(group, [place])[0]), group) for group in groups]
        least, first = min(tried, key=lambda each: each[0])
        pairs = [np.union1d(first, group) for group in groups] if not _is_reversed(lead, least) else []
        pairs = [pair for pair in pairs if len(pair) > len(first) and cases[pair].sum() <= _FEW]
        tried += [(float(self._leads_without(pair, [place])[0]), pair) for pair in pairs]
        return min(tried, key=lambda each: each[0])

    def _unusual_rows(self, place: int, cases: Floats) -> list[Integers]:
        """The rows of each far value of a term and, if it is in the best model, of each rare level or cell."""
        design, encoding = self.data.sample, self.data.spec.encoding
        parts, groups = encoding.terms[self.layout.free[place]], []
        numbers = [design.values[part] for part in parts if not encoding.variables[part].levels]
        for column in reduce(crossed, numbers) if numbers else ():
            if np.ptp(column) ** 2 <= _FAR_SHARE * column[:_GLANCE].var() * len(column[:_GLANCE]):
                continue  # The first rows alone vary too much for any value to be far.
            squares = (column - cases @ column / cases.sum()) ** 2
            least = (cases @ squares) * max(_FAR_SHARE, _FAR_SQUARED / cases.sum())
            groups += [np.array([row]) for row in np.flatnonzero(squares > least) if cases[row] <= _FEW]
        factors = [design.values[part] for part in parts if encoding.variables[part].levels]
        if factors and self.winner[place]:
            cells = reduce(lambda one, other: one * (int(other.max()) + 1) + other, factors)
            sizes = np.bincount(cells, cases)
            is_rare = (sizes > 0) & (sizes <= min(_FEW, sizes.sum() / np.count_nonzero(sizes) / _RARE))
            groups += [np.flatnonzero(cells == cell) for cell in np.flatnonzero(is_rare)[: 10 * _MOST_GROUPS]]
        groups = list({group.tobytes(): group for group in groups}.values())
        if len(groups) > _MOST_GROUPS:  # Those with the oddest responses are the likeliest to matter.
            middle = np.median(design.rows.response)
            groups.sort(key=lambda group: -np.abs(design.rows.response[group] - middle).sum())
        return groups

    def _flipped(self, places: list[int]) -> Masks:
        return self.winner ^ (np.arange(len(self.winner)) == np.array(places)[:, None])

    def _leads(self, problem: Problem, places: list[int]) -> Floats:
        """How far the best model is ahead of itself with each of these terms added or dropped."""
        scores = ScoreCache(problem).score(np.vstack([self.winner, self._flipped(places)]))
        return scores[1:] - scores[0] if np.isfinite(scores[0]) else np.full(len(places), np.inf)

    def _leads_without(self, dropped: Integers, places: list[int]) -> Floats:
        kept, frequencies = np.delete(np.arange(self.data.n_rows), dropped), self.data.sample.rows.frequencies
        with suppress(BicpickError):  # Too little may be left.
            data = self.data.taken(kept, None if frequencies is None else frequencies[kept])
            fitter = data.spec.family.fitter(data, self.layout, self.problem.workers)
            space = self._penalised_for(data.spec.family.n_obs(data))
            return self._leads(replace(self.problem, space=space, fitter=fitter), places)
        return np.full(len(places), np.inf)


def _is_reversed(lead: float, without: float) -> bool:
    return without < min(lead - _LEAST_SHIFT, 0.0)
