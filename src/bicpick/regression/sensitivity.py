"""Does the choice of terms turn on one or two rows, or on what n counts? Both checks see only the family's fitter."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from bicpick.core.comparison import NEAR_TIE
from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, listed, quoted
from bicpick.data.frames import rows_named
from bicpick.regression.design.aliasing import TermLayout
from bicpick.regression.design.blocks import column_blocks
from bicpick.regression.design.data import RegressionData
from bicpick.regression.design.encoding import crossed
from bicpick.regression.model_space import Floats, Integers, Masks, Space
from bicpick.regression.search.deadline import until
from bicpick.regression.search.gains import move_gains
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
            notes.extend(self._gap_notes())
            is_finished = True
        if found:
            message = (
                f"One or two rows decide a term: {_joined(found)}. Check those rows, merge rare levels or transform "
                "far values, and report the result with and without them."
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
            message = (
                f"The choice turns on what n counts. Here it is the {n_obs:,} rows, as in R. With n = {n_trials:,} "
                f"trials, the model that {self._changes(other)} is better by {lead:.1f}. If the trials are separate "
                "cases, give one row for each outcome with its count in frequencies (--frequencies). Say which n you "
                "used."
            )
            yield Note("trials_or_rows", message, doubt=True)

    def _cases(self) -> Floats:
        rows = self.data.sample.rows
        return rows.filled("trials") * (1 if self.data.spec.is_survey else rows.filled("frequencies"))

    def _lone_gaps(self, place: int, cases: Floats) -> Integers:
        """The rows in which a term is missing, if they are very few."""
        encoding, values = self.data.spec.encoding, self.data.sample.values
        parts = [part for part in encoding.terms[self.layout.free[place]] if encoding.variables[part].fill is not None]
        rows = np.flatnonzero(np.any([encoding.variables[part].gaps(values[part]) for part in parts], axis=0))
        return rows if cases[rows].sum() <= _FEW else rows[:0]

    def _gap_notes(self) -> Iterator[Note]:
        """The indicator of a lone gap costs its term a whole parameter, and fits that row whatever its response."""
        if not (self.data.rows.is_in_memory and self.data.summary.counts.are_kept and len(self.winner)):
            return
        additions, _, swaps = move_gains(self.problem, self.winner)
        best_gains = np.maximum(additions, swaps.max(axis=0, initial=-np.inf))
        is_near = best_gains > -2 * _LEAST_SHIFT * self.data.spec.shape.per_column
        cases, by_rows = self._cases(), dict[tuple[int, ...], list[int]]()
        for place in np.flatnonzero(self.winner | is_near).tolist():
            if len(rows := self._lone_gaps(place, cases)):
                by_rows.setdefault(tuple(rows.tolist()), []).append(place)
        found = [text for gaps, places in by_rows.items() if (text := self._without_gaps(np.array(gaps), places))]
        if found:
            message = (
                f"One or two missing values decide a term: {_joined(found)}. Their indicator costs a parameter "
                "and fits its row exactly. Fill or remove so few, and report the result with and without them."
            )
            yield Note("influential_rows", message, doubt=True, gist="One or two missing values decide a term.")

    def _without_gaps(self, rows: Integers, places: list[int]) -> str:
        """How the choice changes without the rows that these terms lack; nothing if the terms keep their side."""
        if (problem := self._without(rows)) is None:
            return ""
        descend_from(cache := ScoreCache(problem), self.winner)
        both = np.array([self.winner, cache.best(1)[0]])
        changed = [self._label(place) for place in places if both[0, place] != both[1, place]]
        lead, before = (float(np.subtract(*each.score(both))) for each in (cache, ScoreCache(self.problem)))
        if not (changed and np.isfinite(lead) and lead - before >= NEAR_TIE):
            return ""
        return (
            f"{quoted(changed)} {'is' if len(changed) == 1 else 'are'} missing in {self._named(rows)}, without which "
            f"the model that {self._changes(both[1])} is better by {lead:.1f}"
        )

    def _changes(self, other: Masks) -> str:
        changes = (("drops", self.winner & ~other), ("adds", other & ~self.winner))
        labels = ((verb, map(self._label, np.flatnonzero(own).tolist())) for verb, own in changes if own.any())
        return " and ".join(f"{verb} {listed(own)}" for verb, own in labels)

    def _named(self, rows: Integers) -> str:
        assert self.data.places is not None
        return rows_named(self.data.places[rows].to_numpy())

    def _fragile_terms(self) -> Iterator[str]:
        """All suspect rows are left out at once. Only for a term that then changes sides are they tried in turn."""
        space, cases = self.problem.space, self._cases()
        suspects: dict[int, list[Integers]] = {}
        for place, far in self._far_rows(np.argsort(~self.winner, kind="stable").tolist(), cases):
            groups = self._unusual_rows(place, far, cases) if far or self.winner[place] else []
            if groups and space.allows(self._flipped([place])[0]):
                suspects[place] = groups[:_MOST_GROUPS]
            if len(suspects) == _MOST_TERMS:
                break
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
                where, side = self._named(dropped), "in" if self.winner[place] else "out"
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

    def _far_rows(self, places: list[int], cases: Floats) -> Iterator[tuple[int, list[int]]]:
        """Each term, with the rows in which its numbers are far out."""
        design, encoding, total = self.data.sample, self.data.spec.encoding, cases.sum()
        for block in column_blocks(len(places), design.n_rows):
            far, owners, products = {place: list[int]() for place in places[block]}, [], []
            for place in far:
                parts = encoding.terms[self.layout.free[place]]
                if numbers := [design.values[part] for part in parts if not encoding.variables[part].levels]:
                    products.append(reduce(crossed, numbers))
                    owners += [place] * len(products[-1])
            if products:
                columns = products[0] if len(products) == 1 else np.concatenate(products)
                first = columns[:, :_GLANCE]  # These rows alone may vary too much for any value to be far.
                [open_] = np.nonzero(np.ptp(columns, axis=1) ** 2 > _FAR_SHARE * first.var(axis=1) * first.shape[1])
                squares = (columns[open_] - (columns[open_] @ cases / total)[:, None]) ** 2
                least = (squares @ cases) * max(_FAR_SHARE, _FAR_SQUARED / total)
                for column, row in np.argwhere((squares > least[:, None]) & (cases <= _FEW)).tolist():
                    far[owners[open_[column]]].append(row)
            yield from far.items()

    def _unusual_rows(self, place: int, far: list[int], cases: Floats) -> list[Integers]:
        """The rows of each far value of a term and, if it is in the best model, of each rare level or cell."""
        design, encoding = self.data.sample, self.data.spec.encoding
        parts, groups = encoding.terms[self.layout.free[place]], [np.array([row]) for row in far]
        factors = [design.values[part] for part in parts if encoding.variables[part].levels]
        if factors and self.winner[place]:
            cells = reduce(lambda one, other: one * (int(other.max()) + 1) + other, factors)
            sizes = np.bincount(cells, cases)
            is_rare = (sizes > 0) & (sizes <= min(_FEW, sizes.sum() / np.count_nonzero(sizes) / _RARE))
            groups += [np.flatnonzero(cells == cell) for cell in np.flatnonzero(is_rare)[: 10 * _MOST_GROUPS]]
        gaps = self._lone_gaps(place, cases)  # They have a check of their own.
        groups = list({group.tobytes(): group for group in groups if not np.isin(group, gaps).all()}.values())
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
        problem = self._without(dropped)
        return np.full(len(places), np.inf) if problem is None else self._leads(problem, places)

    def _without(self, dropped: Integers) -> Problem | None:
        """None if too little is left."""
        kept, frequencies = np.delete(np.arange(self.data.n_rows), dropped), self.data.sample.rows.frequencies
        with suppress(BicpickError):
            data = self.data.taken(kept, None if frequencies is None else frequencies[kept])
            fitter = data.spec.family.fitter(data, self.layout, self.problem.workers)
            return replace(self.problem, space=self._penalised_for(data.spec.family.n_obs(data)), fitter=fitter)
        return None


def _joined(found: list[str]) -> str:
    return "; ".join(found[:_MOST_NAMED]) + f"; and {len(found) - _MOST_NAMED} more" * (len(found) > _MOST_NAMED)


def _is_reversed(lead: float, without: float) -> bool:
    return without < min(lead - _LEAST_SHIFT, 0.0)
