"""The set of models: which are allowed, what each pays for its size, and its prior weight.

A model is a row of booleans, one for each free term. The intercept and the forced terms, the base,
are in every model.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import gammaln, softmax

from bicpick.runtime.jit import kernel

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Masks = NDArray[np.bool_]

MOST_COUNTED = 2**25
_MOST_UNCOMPILED = 8  # The subsets of so few terms are listed in a millisecond, which is not worth a compilation.
_MOST_STEPS = 6 * MOST_COUNTED


class SpaceRules(NamedTuple):
    """The space, as kernels take it.

    Term `t` has the columns `starts[t]:starts[t + 1]`, after those of the base, and needs the earlier
    terms `needs[need_starts[t]:need_starts[t + 1]]`. The `bits` of a model's terms add up to its place in
    `distinct`, which is false where the model only repeats another. A score is -2 ln L plus
    `rank_penalty[rank] + size_penalty[number of terms]`; the log prior is `size_prior[number of terms]`
    plus the terms' `log_odds`.
    """

    starts: Integers
    need_starts: Integers
    needs: Integers
    bits: Integers
    distinct: Masks
    most_terms: int
    most_columns: int
    rank_penalty: Floats
    size_penalty: Floats
    size_prior: Floats
    log_odds: Floats


class ModelCount(NamedTuple):
    """The number of allowed models and each term's prior probability; None where they are past counting."""

    n_models: int | None
    inclusion: Floats | None


def log_choose(n: int, sizes: Integers | int) -> Floats:
    return gammaln(n + 1) - gammaln(sizes + 1) - gammaln(n - sizes + 1)


def pack(masks: Masks) -> list[bytes]:
    return [row.tobytes() for row in np.packbits(masks, axis=1)]


def unpack(keys: list[bytes], n_terms: int) -> Masks:
    packed = np.frombuffer(b"".join(keys), dtype=np.uint8).reshape(len(keys), (n_terms + 7) // 8)
    return np.unpackbits(packed, axis=1, count=n_terms).astype(bool)


@dataclass(frozen=True, eq=False)
class Space:
    """Among aliased terms, neighbours can differ in several, as total and a + b do. `exchanges` has those sets."""

    rules: SpaceRules
    exchanges: Masks | None = None

    @property
    def n_terms(self) -> int:
        return len(self.rules.starts) - 1

    @cached_property
    def widths(self) -> Integers:
        return np.diff(self.rules.starts)

    @cached_property
    def needs(self) -> csr_array:
        """Terms by the terms that they need."""
        rules = self.rules
        return csr_array((np.ones(len(rules.needs)), rules.needs, rules.need_starts), (self.n_terms, self.n_terms))

    def with_needs(self, masks: Masks) -> Masks:
        """The models, with all that their terms need."""
        return masks | (masks @ self.needs > 0) if self.rules.needs.size else masks

    def without_orphans(self, masks: Masks) -> Masks:
        """The models, less the terms that lack something they need."""
        return masks & (~masks @ self.needs.T == 0) if self.rules.needs.size else masks

    def needed_by(self, mask: Masks) -> Masks:
        needed = np.zeros(self.n_terms, dtype=bool)
        if self.rules.needs.size:
            needed[self.rules.needs[np.repeat(mask, np.diff(self.rules.need_starts))]] = True
        return needed

    @cached_property
    def wide_terms(self) -> Integers:
        return np.flatnonzero(self.widths > 1)

    @cached_property
    def term_penalties(self) -> Floats:
        """Roughly what each term adds to a score."""
        first, second = self.rules.rank_penalty[self.rules.starts[0] :][:2]
        return self.widths * min(second - first, 1e3)

    @cached_property
    def _aliased_terms(self) -> Integers:
        return np.flatnonzero(self.rules.bits)

    def within_size(self, masks: Masks) -> Masks:
        sizes, wide = masks.sum(axis=-1, dtype=np.int32), self.wide_terms
        widths = sizes + masks[..., wide] @ (self.widths[wide] - 1) if wide.size else sizes
        return (sizes <= self.rules.most_terms) & (widths <= self.rules.most_columns)

    def allows(self, masks: Masks) -> Masks:
        is_allowed, aliased = self.within_size(masks), self._aliased_terms
        if self.rules.needs.size:
            is_allowed = is_allowed & (self.with_needs(masks) == masks).all(axis=-1)
        return is_allowed & self.rules.distinct[masks[..., aliased] @ self.rules.bits[aliased] if aliased.size else 0]

    def columns(self, masks: Masks) -> Masks:
        """The models as rows of booleans over the columns."""
        base = np.ones((*masks.shape[:-1], self.rules.starts[0]), dtype=bool)
        return np.concatenate(
            [base, np.repeat(masks, self.widths, axis=-1) if self.wide_terms.size else masks], axis=-1
        )

    def by_term(self, values: Floats) -> Floats:
        """Sums over each term's columns, along the last axis. It may be a view of the values."""
        starts = self.rules.starts
        return np.add.reduceat(values, starts[:-1], axis=-1) if self.wide_terms.size else values[..., starts[0] :]

    def penalty(self, masks: Masks, ranks: Integers) -> Floats:
        return self.rules.rank_penalty[ranks] + self.rules.size_penalty[masks.sum(axis=-1)]

    def log_prior(self, masks: Masks) -> Floats:
        return self.rules.size_prior[masks.sum(axis=-1)] + masks @ self.rules.log_odds

    def random_model(self, random: np.random.Generator, n_added: int, start: Masks) -> Masks:
        """`start` with up to `n_added` random terms, and what they need, as far as the size limit allows."""
        mask = start
        for term in random.permutation(self.n_terms)[:n_added]:
            if np.count_nonzero(mask) >= self.most_size:
                break
            larger = mask.copy()
            larger[term] = True
            larger = self.with_needs(larger)
            mask = larger if self.allows(larger) else mask
        return mask

    def part(self, terms: Integers) -> "Space":
        """The open space of these terms, which must need no others."""
        needs = self.needs[terms][:, terms]
        needs_of_each = np.split(needs.indices, needs.indptr[1:-1])
        return open_space(self.rules.starts[0], self.widths[terms].tolist(), needs_of_each)

    @cached_property
    def most_size(self) -> int:
        """The most terms that any model has."""
        n_fitting = int((np.cumsum(np.sort(self.widths)) <= self.rules.most_columns).sum())
        return min(self.rules.most_terms, n_fitting)

    @cached_property
    def model_count(self) -> ModelCount:
        """The extended BIC's penalty on size is a prior, and counts as one here."""
        rules, n_terms = self.rules, self.n_terms
        size_weight = rules.size_prior - rules.size_penalty / 2
        only_size_limits = np.sort(self.widths)[n_terms - self.most_size :].sum() <= rules.most_columns
        if not n_terms:
            return ModelCount(1, np.zeros(0))
        if only_size_limits and not rules.needs.size and not rules.bits.any():
            sizes = np.arange(self.most_size + 1)
            is_countable = log_choose(n_terms, sizes).max() < math.log(2 * MOST_COUNTED)
            n_models = sum(math.comb(n_terms, int(size)) for size in sizes) if is_countable else None
            n_models = n_models if n_models and n_models <= MOST_COUNTED else None
            if np.ptp(rules.log_odds) == 0:
                shares = softmax(log_choose(n_terms, sizes) + size_weight[sizes] + sizes * rules.log_odds[0])
                return ModelCount(n_models, np.full(n_terms, shares @ sizes / n_terms))
            if self.most_size == n_terms and not size_weight.any():
                return ModelCount(n_models, 1 / (1 + np.exp(-rules.log_odds)))
        if self._is_past_counting():
            return ModelCount(None, None)
        inclusion = np.zeros(n_terms)
        n_models = _visit(rules, n_terms, MOST_COUNTED, np.empty((0, n_terms), dtype=bool), inclusion)
        return ModelCount(None, None) if n_models > MOST_COUNTED else ModelCount(n_models, inclusion)

    def _is_past_counting(self) -> bool:
        """A quick lower bound: the ways to pick among terms of one order, with all lower ones in."""
        orders = np.diff(self.rules.need_starts)
        for order in np.unique(orders):
            lower, widths = orders < order, self.widths[(orders == order) & (self.rules.bits == 0)]
            n_fitting = (self.widths[lower].sum() + np.cumsum(-np.sort(-widths)) <= self.rules.most_columns).sum()
            n_picked = min(n_fitting, self.rules.most_terms - lower.sum(), len(widths) // 2)
            if n_picked > 0 and log_choose(len(widths), n_picked) > math.log(MOST_COUNTED):
                return True
        return False

    def every_model(self, n_models: int) -> Masks:
        """All the models, each next to one that is much like it."""
        masks = np.zeros((n_models, self.n_terms), dtype=bool)
        _visit(self.rules, self.n_terms, n_models, masks, np.zeros(self.n_terms))
        return masks


def open_space(n_base: int, widths: Sequence[int], needs: Sequence[Collection[int]]) -> Space:
    """A space with heredity, but no limit, penalty or preference."""
    n_terms = len(widths)
    rules = SpaceRules(
        starts=np.cumsum([n_base, *widths], dtype=np.int64),
        need_starts=np.cumsum([0, *map(len, needs)], dtype=np.int64),
        needs=np.array([need for group in needs for need in group], dtype=np.int64),
        bits=np.zeros(n_terms, dtype=np.int64),
        distinct=np.ones(1, dtype=bool),
        most_terms=n_terms,
        most_columns=sum(widths),
        rank_penalty=np.zeros(n_base + sum(widths) + 2),
        size_penalty=np.zeros(n_terms + 1),
        size_prior=np.zeros(n_terms + 1),
        log_odds=np.zeros(n_terms),
    )
    return Space(rules)


def _visit(rules: SpaceRules, n_terms: int, most: int, masks: Masks, inclusion: Floats) -> int:
    """Count the models depth first, up to one past `most`. Fills `inclusion`, and `masks` if it has room."""
    stack = np.zeros(n_terms, dtype=bool), np.zeros(n_terms + 1, dtype=np.int64), *np.zeros((2, n_terms + 1))
    count = getattr(_count, "py_func", _count) if n_terms <= _MOST_UNCOMPILED else _count
    return count(rules, n_terms, most, masks, inclusion, *stack)


@kernel(borrows=True)
def _count(
    rules: SpaceRules,
    n_terms: int,
    most: int,
    masks: Masks,
    inclusion: Floats,
    mask: Masks,
    path: Integers,
    odds: Floats,
    below: Floats,
) -> int:
    size, width, place, term, count = 0, 0, 0, 0, 1
    empty = rules.size_prior[0] - rules.size_penalty[0] / 2
    below[0] = 1.0
    for _ in range(_MOST_STEPS):
        if count > most:
            break
        if term < n_terms and size < rules.most_terms and width < rules.most_columns:
            fits = width + rules.starts[term + 1] - rules.starts[term] <= rules.most_columns
            for need in range(rules.need_starts[term], rules.need_starts[term + 1]):
                fits = fits and mask[rules.needs[need]]
            if fits:
                mask[term], path[size] = True, term
                size, place = size + 1, place + rules.bits[term]
                width += rules.starts[term + 1] - rules.starts[term]
                odds[size], below[size] = odds[size - 1] + rules.log_odds[term], 0.0
                if rules.distinct[place]:
                    below[size] = math.exp(odds[size] + rules.size_prior[size] - rules.size_penalty[size] / 2 - empty)
                    for member in range(size if count < len(masks) else 0):
                        masks[count, path[member]] = True
                    count += 1
        elif size:
            term = path[size - 1]
            inclusion[term] += below[size]
            below[size - 1] += below[size]
            mask[term], size, place = False, size - 1, place - rules.bits[term]
            width -= rules.starts[term + 1] - rules.starts[term]
        else:
            for term in range(n_terms):
                inclusion[term] /= below[0]
            return count
        term += 1
    return most + 1
