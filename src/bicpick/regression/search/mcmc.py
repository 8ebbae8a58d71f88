"""Model probabilities by Markov chain Monte Carlo, where there are too many models to weigh.

Chains walk on a least-squares problem. For a linear model that is the real one. For a GLM it is a
quadratic expansion, and each stretch of the walk is then accepted or rejected by the true likelihood
(Liu's surrogate transition method), so the chain's target is still the exact posterior.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from bicpick.regression.design.matrix import triangular
from bicpick.regression.fitters.base import WorkingModel
from bicpick.regression.fitters.linear import LinearFitter
from bicpick.regression.gram_schmidt import ALIASED
from bicpick.regression.model_space import Floats, Integers, Masks, Space, pack, unpack
from bicpick.regression.search.anchored import AnchoredSpace
from bicpick.regression.search.averages import Posterior, Sampling
from bicpick.regression.search.gains import move_gains
from bicpick.regression.search.local import widen_list
from bicpick.regression.search.problem import Problem, ScoreCache
from bicpick.regression.search.walk import walk
from bicpick.runtime.jit import now
from bicpick.runtime.progress import stage
from bicpick.runtime.workers import block_slices, random_stream

N_CHAINS = 4
_N_BATCHES, _N_PARTNERS, _MOST_DRAWS = 4, 3, 24_000
_DRAWS_PER_STRETCH, _MOST_STEPS = 100, 250
_SECONDS_PER_WALK, _SECONDS_PER_CELL = 0.2, 1e-10  # Among large models a stretch is cut up, to look at the clock.
_DRAWS_PER_FREE_DRAW = 25
_EXCHANGE_SHARE = 0.15
_STREAM = 1


class _Stretch(NamedTuple):
    """Successive draws of one chain, and how often each term was in them."""

    keys: list[bytes]
    counts: Floats


def sample_posterior(cache: ScoreCache, n_best: int, seconds: float) -> Posterior:
    """Run the chains until they are precise. Enters in `cache` what they visit, and the neighbours of the best."""
    deadline = now() + seconds
    problem, space, best = cache.problem, cache.problem.space, cache.best(1)[0]
    problem = replace(problem, fitter=problem.fitter.starting_from(space.columns(best)))
    surrogate = problem.fitter.working_model(space.columns(best))
    is_exact = isinstance(problem.fitter, LinearFitter)
    if surrogate.columns.shape[1] > len(surrogate.columns) + 1:
        surrogate = surrogate._replace(columns=np.ascontiguousarray(triangular(surrogate.columns.T).T))
    known: dict[bytes, float] = {}

    def true_log_weight(mask: Masks) -> float:
        if (key := mask.tobytes()) not in known:
            known[key] = float(space.log_prior(mask) - problem.fit(mask[None])[1][0] / 2)
        return known[key]

    correction = None if is_exact else true_log_weight
    sampler = _Metropolis(problem, surrogate, _proposal_weights(problem, best), _partners(space, surrogate), correction)
    if is_exact and (anchored := AnchoredSpace.near(problem, surrogate, best)):
        sampler = sampler.anchored(anchored)
    with stage("Sampling models"):
        chains, sampling = sampler.run(best, 0.005 if is_exact else 0.008, deadline)
    visits = Counter(key for chain in chains for stretch in chain for key in stretch.keys)
    keys = sorted(visits)
    masks = unpack(keys, space.n_terms)
    with stage("Averaging the sampled models", len(masks)) as advance:
        scores, averages, ensemble = problem.average(masks, np.log([visits[key] for key in keys]), advance)
    cache.record(masks, scores)
    log_weights = dict(zip(keys, space.log_prior(masks) - scores / 2, strict=True))
    widen_list(cache, n_best, now() + seconds / 5)
    if (log_total := _log_total(chains, log_weights)) is not None:
        # The total weight is at least that of all known models. Chains that fall well short of it missed a region.
        log_known = float(np.logaddexp.reduce(cache.log_weights()[1]))
        sampling = replace(sampling, missed_weight=log_known > log_total + math.log(1.25))
        log_total = max(log_total, log_known) if sampling.converged else None
    if (prior_inclusion := space.model_count.inclusion) is None:
        prior_inclusion = _sample_prior(problem, now() + seconds / 5)
    return Posterior(averages, ensemble, len(masks), log_total, prior_inclusion, sampling)


def _sample_prior(problem: Problem, deadline: float) -> Floats:
    """Prior inclusion probabilities, for a space in which they have no closed form."""
    rules, n_terms = problem.space.rules, problem.space.n_terms
    space = replace(problem.space, rules=rules._replace(rank_penalty=np.zeros_like(rules.rank_penalty)))
    no_data = WorkingModel(np.zeros((rules.starts[-1] + 1, 1)), 0.0)
    partners = random_stream(problem.seed, _STREAM).integers(n_terms, size=(n_terms, _N_PARTNERS))
    sampler = _Metropolis(replace(problem, space=space), no_data, np.ones(n_terms), partners, None)
    chains, sampling = sampler.run(np.zeros(n_terms, dtype=bool), 0.005, deadline)
    return np.sum([stretch.counts for chain in chains for stretch in chain], axis=0) / sampling.n_draws


@dataclass(frozen=True, eq=False)
class _Metropolis:
    """A step flips a term picked by `proposal_weights`, half the time with one of its `partners`, or else one of the
    space's `exchanges`.

    No choice depends on where the chain is, so the walk is reversible. Most draws may come from an `inner` sampler,
    which moves a chain that has all its anchors and leaves any other where it is. That too keeps the posterior.
    """

    problem: Problem
    surrogate: WorkingModel
    proposal_weights: Floats
    partners: Integers
    true_log_weight: Callable[[Masks], float] | None
    inner: "tuple[Masks, _Metropolis] | None" = None

    def anchored(self, part: AnchoredSpace) -> "_Metropolis":
        problem, weights = replace(self.problem, space=part.space), self.proposal_weights[~part.anchors]
        inner = _Metropolis(problem, part.surrogate, weights, _partners(part.space, part.surrogate), None)
        return replace(self, inner=(part.anchors, inner))

    def run(self, first_start: Masks, precision: float, deadline: float) -> tuple[list[list[_Stretch]], Sampling]:
        """Chains from scattered starts, less their first fifth, run until the errors are within `precision`."""
        space, random = self.problem.space, random_stream(self.problem.seed, _STREAM)
        nothing = np.zeros(space.n_terms, dtype=bool)
        scattered = (space.random_model(random, 2 * first_start.sum() + 5, nothing) for _ in range(N_CHAINS - 2))
        states = [first_start, nothing, *(mask if space.allows(mask) else nothing for mask in scattered)]
        chains: list[list[_Stretch]] = [[] for _ in states]

        def advance(chain: int) -> Masks:
            return self._draws(states[chain], chain, len(chains[chain]), deadline)

        while True:
            for chain, draws in enumerate(self.problem.workers.map(advance, range(N_CHAINS))):
                chains[chain].append(_Stretch(pack(draws), draws.sum(axis=0, dtype=np.float64)))
                states[chain] = draws[-1]
            length, is_late = len(chains[0]), now() > deadline
            if length > _N_BATCHES and (is_late or length % (_N_BATCHES + 1) == 0):
                length -= is_late and length > _N_BATCHES + 1  # The deadline may have cut the last stretches short.
                kept = [chain[length - length // (_N_BATCHES + 1) * _N_BATCHES : length] for chain in chains]
                sampling = _diagnose(kept)
                is_precise = sampling.converged and sampling.standard_error <= precision
                if is_late or is_precise or sampling.n_draws >= _MOST_DRAWS:
                    return kept, sampling

    def _draws(self, start: Masks, chain: int, number: int, deadline: float) -> Masks:
        space, stop = self.problem.space, self.problem.workers.stop
        random = random_stream(self.problem.seed, _STREAM, chain, number)
        n_steps = min(space.n_terms + 20, _MOST_STEPS)
        n_draws, n_steps = (2, 8) if now() > deadline else (_DRAWS_PER_STRETCH, n_steps)
        if self.inner is not None and number == 0:
            n_draws = min(n_draws, _DRAWS_PER_FREE_DRAW)
        walk_from = partial(self._walk, random)

        # The first stretch is never kept. Uncorrected, it leaves the regions that the expansion describes badly.
        if self.true_log_weight is None or number == 0:
            n_columns = space.rules.starts[0] + space.rules.most_columns + 1
            seconds = n_steps * _SECONDS_PER_CELL * self.surrogate.columns.shape[1] * n_columns**2
            parts: list[Masks] = []
            is_anchored = self.inner is not None and number > 0
            length = _DRAWS_PER_FREE_DRAW if is_anchored else int(_SECONDS_PER_WALK / seconds) + 1
            for piece in block_slices(n_draws, length):
                last, count = parts[-1][-1] if parts else start, piece.stop - piece.start
                parts.append(walk_from(last, 1 if is_anchored else count, n_steps)[0][1:])
                if is_anchored:
                    parts.append(self._anchored_draws(random, parts[-1][-1], count - 1, n_steps))
                if stop[0] or now() > deadline:
                    break
            return np.concatenate(parts)
        draws = np.empty((n_draws, len(start)), dtype=bool)
        for place in range(n_draws):
            # Short walks keep the chain moving where long ones are mostly rejected.
            (_, end), (before, after) = walk_from(start, 1, n_steps // random.choice([1, 1, 1, 8]))
            log_ratio = self.true_log_weight(end) - self.true_log_weight(start) - (after - before)
            draws[place] = start = end if -random.exponential() < log_ratio else start
            if stop[0] or now() > deadline:
                return draws[: place + 1]
        return draws

    def _walk(self, random: np.random.Generator, mask: Masks, count: int, steps: int) -> tuple[Masks, Floats]:
        ladder, rules, stop = np.cumsum(self.proposal_weights), self.problem.space.rules, self.problem.workers.stop
        terms = np.searchsorted(ladder, ladder[-1] * random.random(count * steps))
        others = self.partners[terms, random.integers(self.partners.shape[1], size=len(terms))]
        others[(others == terms) | (random.random(len(terms)) < 0.5)] = -1
        slack = random.exponential(size=(count, steps))
        flips = np.full((len(terms), self._exchanges.shape[1]), -1)
        flips[:, 0], flips[:, 1] = terms, others
        if len(self._exchanges):
            steps_taken = np.flatnonzero(random.random(len(terms)) < _EXCHANGE_SHARE)
            flips[steps_taken] = self._exchanges[random.integers(len(self._exchanges), size=len(steps_taken))]
        return walk(self._padded, self.surrogate.n_obs, rules, mask, flips, slack, stop)

    @cached_property
    def _padded(self) -> Floats:
        """The surrogate's columns, with zeros up to a length that leaves vectorised loops no remainder."""
        length = self.surrogate.columns.shape[1]
        return np.pad(self.surrogate.columns, [(0, 0), (0, -length % 16 if length > 16 else 0)])

    @cached_property
    def _exchanges(self) -> Integers:
        """As rows of flips."""
        if (masks := self.problem.space.exchanges) is None or not len(masks):
            return np.empty((0, 2), dtype=np.int64)
        return np.sort(np.where(masks, np.arange(masks.shape[1]), -1))[:, -masks.sum(axis=1).max() :]

    def _anchored_draws(self, random: np.random.Generator, start: Masks, count: int, steps: int) -> Masks:
        assert self.inner is not None
        (anchors, inner), draws = self.inner, np.tile(start, (count, 1))
        if start[anchors].all():
            draws[:, ~anchors] = inner._walk(random, start[~anchors], count, steps)[0][1:]
        return draws


def _proposal_weights(problem: Problem, best: Masks) -> Floats:
    """Up to half is spread over all terms, less on the wide and costly. The rest goes to those in doubt near `best`."""
    rules, size = problem.space.rules, min(int(best.sum()), problem.space.n_terms - 1)
    additions, removals, _ = move_gains(problem, best)
    growth = np.diff(rules.size_prior - rules.size_penalty / 2)[size]
    log_odds = np.where(best, -removals, additions) / 2 + rules.log_odds + growth
    uncertainty = np.exp(-np.minimum(np.abs(log_odds), np.where(best, 8, 40)) / 2)
    return uncertainty + uncertainty.mean() / problem.space.widths


def _partners(space: Space, surrogate: WorkingModel) -> Integers:
    """For each term, those most correlated with it, for which it is most likely to be swapped."""
    n_base = space.rules.starts[0]
    basis = np.linalg.qr(surrogate.columns[:n_base].T)[0]
    vectors = surrogate.columns[:-1] - (surrogate.columns[:-1] @ basis) @ basis.T
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + ALIASED
    count, partners = min(_N_PARTNERS, space.n_terms), []
    for terms in block_slices(space.n_terms, 256):
        starts = space.rules.starts[terms.start : terms.stop + 1]
        squares = (vectors[starts[0] : starts[-1]] @ vectors.T) ** 2
        likeness = space.by_term(np.add.reduceat(squares, starts[:-1] - starts[0]))
        np.fill_diagonal(likeness[:, terms], -1)
        partners.append(np.sort(np.argpartition(-likeness, count - 1, axis=1)[:, :count], axis=1))
    return np.concatenate(partners).astype(np.int64)


def _diagnose(chains: list[list[_Stretch]]) -> Sampling:
    """R-hat over half chains, and the standard error from batch means."""
    shape = (N_CHAINS, _N_BATCHES, -1)
    lengths = np.array([[len(stretch.keys) for stretch in chain] for chain in chains]).reshape(shape).sum(axis=2)
    counts = np.array([[stretch.counts for stretch in chain] for chain in chains])
    means = counts.reshape(*shape, counts.shape[-1]).sum(axis=2) / lengths[..., None]
    halves = means.reshape(2 * N_CHAINS, -1, means.shape[-1]).mean(axis=1)
    # The floor keeps a term that is almost never, or almost always, drawn from dividing by nothing.
    within = (halves * (1 - halves)).mean(axis=0) + 0.005
    r_hat = np.sqrt(1 + halves.var(axis=0, ddof=1) / within).max()
    by_batch = means.var(axis=(0, 1), ddof=1) / lengths.size
    by_chain = means.mean(axis=1).var(axis=0, ddof=1) / N_CHAINS
    return Sampling(N_CHAINS, int(lengths.sum()), float(r_hat), math.sqrt(np.maximum(by_batch, by_chain / 2).max()))


def _log_total(chains: list[list[_Stretch]], log_weights: dict[bytes, float]) -> float | None:
    """By recapture: half the chains mark models of known weight, and the others tell what share that is."""
    visits = [[key for chain in chains[half::2] for stretch in chain for key in stretch.keys] for half in (0, 1)]
    estimates = []
    for marking, recapturing in (visits, visits[::-1]):
        marked = dict.fromkeys(marking)
        n_recaptured = sum(key in marked for key in recapturing)
        if n_recaptured < 100:
            return None
        log_marked = np.logaddexp.reduce([log_weights[key] for key in marked])
        estimates.append(log_marked - math.log(n_recaptured / len(recapturing)))
    return float(np.mean(estimates))
