"""Would the same terms be chosen again? The search is repeated on random halves of the rows.

A half is an honest sample, in which a useless term gains what it should by chance. A bootstrap sample doubles that
gain, and calls most clear answers uncertain.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np
from scipy.special import chdtrc, chndtr

from bicpick.core.display import Column, Table, fixed
from bicpick.core.errors import BicpickError
from bicpick.core.notes import counted, listed
from bicpick.core.stability import FIRM, Replicate, Resampler, Stability
from bicpick.regression.design.aliasing import TermLayout
from bicpick.regression.design.data import RegressionData
from bicpick.regression.fitters.glm_passes import QuadraticFitter
from bicpick.regression.fitters.halves import halves_of
from bicpick.regression.model_space import Floats, Masks, Space, pack
from bicpick.regression.results.changes import as_changes, changes, with_room_for_models
from bicpick.regression.results.model import model_name
from bicpick.regression.search.local import descend_from
from bicpick.regression.search.problem import Problem, ScoreCache
from bicpick.runtime.workers import Workers, random_stream

FIRM_SHARE = 0.9
_SIGNIFICANCE = 0.02
_STREAM = 10
_BUDGET = 1.0  # Seconds by the fitter's estimate, unless the search itself took more.
_SECONDS_PER_STEP = 1e-3  # Of a descent, apart from its fits.
_FITS_PER_STEP = 16
_MOST_NAMED, _MOST_SHOWN = 6, 30


@dataclass(frozen=True, repr=False, kw_only=True)
class RegressionStability(Stability):
    """The check of `select_regression`. An answer is a model's name.

    Attributes
    ----------
    inclusion : For each candidate term, the share of resamples whose best model has it.
    terms : The terms of each model that was chosen, and of the answer on all rows.
    chance_of_newcomer : The chance that a new sample would admit one of the terms that are left out.
    """

    inclusion: Mapping[str, float] = field(hash=False)
    terms: Mapping[str, Sequence[str]] = field(hash=False)
    chance_of_newcomer: float
    _naming = "Best is the best model on all the rows; the others add (+) or drop (-) terms."

    def _name(self, answer: str) -> str:
        return as_changes(self.terms[answer], self.terms[str(self.answer)])

    def _subject(self) -> str:
        terms = self.terms[str(self.answer)]
        return f"{counted(len(terms), 'term')} ({listed(terms, most=_MOST_NAMED)})" if terms else "No term"

    def _chosen(self) -> str:
        return "the best model"

    def _unsettled(self) -> str:
        """A term wavers if the resamples that change it would alone keep the answer from being firm."""
        best, n_answers = self.terms[str(self.answer)], self.n_resamples - self.n_failed
        n_changes = Counter[str]()
        for name, times in self.tally.items():
            n_changes.update(dict.fromkeys(changes(self.terms[name], best), times))
        doubted = [term for term in self.inclusion if (n_answers - n_changes[term]) / n_answers < self.firm_share]
        if not doubted:
            return f"{self._subject()}, with slight doubts about several terms"
        doubted.sort(key=lambda term: -n_changes[term])
        maybe, kept = listed(doubted, most=_MOST_NAMED), [term for term in best if term not in doubted]
        if not kept:
            return f"No term is sure, and {maybe} may or may not belong"
        return f"{counted(len(kept), 'steady term')} ({listed(kept, most=_MOST_NAMED)}), with or without {maybe}"

    def method(self) -> str:
        return (
            f"{super().method()} Each resample was searched locally. The share had to reach {self.firm_share:.0%} "
            f"after allowing for the chance ({self.chance_of_newcomer:.2g}) that a new sample admits a further term."
        )

    def tables(self, most: int = 10) -> list[Table]:
        if not (tables := super().tables(min(most, 5))):
            return []
        best = self.terms[str(self.answer)]
        terms = [term for term, share in self.inclusion.items() if share or term in best]
        shown = sorted(terms, key=lambda term: -self.inclusion[term])[: max(most, _MOST_SHOWN)]
        meaning = "Share: of the resamples, those whose best model has the term."
        columns = [
            Column("term", shown, numeric=False),
            Column("share", [fixed(self.inclusion[term]) for term in shown], meaning=meaning),
            Column("in the best model", ["yes" if term in best else "no" for term in shown], numeric=False),
        ]
        n_hidden = len(self.inclusion) - len(shown)
        how_often = "never" if len(shown) == len(terms) else "less often"
        footer = f"... and {counted(n_hidden, 'term')} {how_often} chosen." if n_hidden else ""
        return [*map(with_room_for_models, tables), Table("How often the resamples chose each term", columns, footer)]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"inclusion": dict(self.inclusion), "chance_of_newcomer": self.chance_of_newcomer}


@dataclass(frozen=True, eq=False)
class RepeatableSearch:
    """What a result keeps so that its choice can be repeated.

    `space_at` gives the models and their penalties for a number of observations. `contenders` are the leading models,
    best first, with their `scores`. `seconds` and `seconds_per_fit` are estimates for the search and for its winner.
    """

    data: RegressionData
    layout: TermLayout
    n_obs: int
    space_at: Callable[[int], Space]
    contenders: Masks
    scores: Floats
    expansion: QuadraticFitter | None
    seconds: float
    seconds_per_fit: float

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Rows on Dask belong to one session, so a pickle has None instead."""
        return super().__reduce_ex__(protocol) if self.data.rows.is_in_memory else (type(None), ())

    def terms(self, mask: Masks) -> list[str]:
        return [self.data.spec.encoding.labels[term] for term in self.layout.terms_of(mask)]

    def name(self, mask: Masks) -> str:
        return model_name(self.terms(mask), self.data.spec.shows_intercept)


class RegressionResampler(Resampler):
    firm_share = FIRM_SHARE

    def __init__(self, search: RepeatableSearch, seed: int, workers: Workers) -> None:
        self.search, self.seed, self.workers, self.winner = search, seed, workers, search.contenders[0]
        self.halves = halves_of(search.data, search.layout, search.expansion, workers, seed)
        self.answer = search.name(self.winner)
        self.scheme = self.halves.scheme + ("" if self.winner.any() else ", with every row counted twice")

        budget, n_terms = max(_BUDGET, search.seconds), len(self.winner)
        per_fit = search.seconds_per_fit / 2
        per_step = _SECONDS_PER_STEP * (1 + n_terms / 100) + min(_FITS_PER_STEP, 2 * n_terms) * per_fit
        afresh = (2 + math.log2(1 + self.winner.sum())) * per_step
        per_half = self.halves.seconds_per_half() + 2 * per_step
        self.is_thorough = budget / (per_half + afresh) >= 50
        self.most = int(np.clip(budget / (per_half + afresh * self.is_thorough), 10, 200))
        self.least = int(np.clip(self.most // 2, 10, 50))
        # Where the time goes to Python, threads only get in each other's way.
        self.is_parallel = per_half > 10 * _SECONDS_PER_STEP

    @cached_property
    def space(self) -> Space:
        if self.winner.any():
            return self.search.space_at(self.search.n_obs // 2)
        # Halves have less power, so they would confirm an empty model whatever the truth. Half the penalty restores it.
        rules = self.search.space_at(self.search.n_obs).rules
        return Space(rules._replace(rank_penalty=rules.rank_penalty / 2, size_penalty=rules.size_penalty / 2))

    def repeat(self, number: int) -> Replicate:
        space, fitter = self.space, self.halves.fitter(random_stream(self.seed, _STREAM, number))
        cache, nothing = ScoreCache(Problem(space, fitter, self.workers, self.seed)), np.zeros_like(self.winner)
        starts = self.search.contenders[: 10 if self.is_thorough else 1]
        starts = starts[space.allows(starts)]
        if self.is_thorough or not len(starts):
            descend_from(cache, nothing)
        cache.score(starts)
        descend_from(cache, cache.best(1)[0], is_narrow=not self.is_thorough)
        if not np.isfinite(cache.score(best := cache.best(1))[0]):
            raise BicpickError("No fit to this half converged.")
        return Replicate(self.search.name(best[0]), best[0])

    def conclude(self, check: Stability, replicates: Sequence[Replicate]) -> Stability:
        search, labels = self.search, self.search.data.spec.encoding.labels
        times = sum((replicate.detail for replicate in replicates), np.zeros(len(self.winner)))
        shares = (times / check.n_resamples).tolist()
        inclusion = {labels[term]: share for term, share in zip(search.layout.free, shares, strict=True)}
        masks = {self.answer: self.winner} | dict(replicates)
        terms = {str(name): search.terms(mask) for name, mask in masks.items()}
        chance = self._chance_of_newcomer()
        fields: dict[str, Any] = vars(check) | {"reason": check.reason or self._reason(check, chance)}
        return RegressionStability(**fields, inclusion=inclusion, terms=terms, chance_of_newcomer=chance)

    def _chance_of_newcomer(self) -> float:
        """A term gains a chi-square, and enters if that exceeds its penalty.

        The chi-square is central, unless the term's gain on all rows is more than chance explains among so many.
        """
        space = self.search.space_at(self.search.n_obs)
        larger = self.winner | np.eye(space.n_terms, dtype=bool)[~self.winner]
        masks = np.vstack([self.winner, larger[space.allows(larger)]])
        ranks = space.rules.starts[0] + masks @ space.widths
        penalties = space.penalty(masks, ranks)
        widths = (ranks[1:] - ranks[0]) * self.search.data.spec.shape.per_column
        penalties = np.maximum(penalties[1:] - penalties[0], 0)
        behind = dict(zip(pack(self.search.contenders), self.search.scores - self.search.scores[0], strict=True))
        gains = np.maximum(penalties - [behind.get(key, np.inf) for key in pack(masks[1:])], 0)
        is_real = chdtrc(widths, gains) * len(gains) < _SIGNIFICANCE
        return float(1 - np.prod(chndtr(penalties, widths, np.where(is_real, gains, 0))))

    def _reason(self, check: Stability, chance: float) -> str:
        if not len(self.winner):
            return "There was no term to choose, so the resamples could not disagree."
        n_columns = self.search.layout.space.columns(self.winner).sum()
        is_tried = check.n_failed < check.n_resamples  # Otherwise there may be no space of models for a half.
        if self.search.n_obs < 2 * n_columns or (is_tried and not self.space.allows(self.winner)):
            return "Half of the rows are too few for a model of this size, so the check cannot confirm it."
        if check.verdict == FIRM and check.share * (1 - chance) < self.firm_share:
            return f"A term that is left out would enter in about {chance:.0%} of new samples of this size."
        return ""
