"""The models that have all the terms beyond doubt. With those projected out, a step of a chain costs far less."""

from dataclasses import dataclass

import numpy as np

from bicpick.regression.design.aliasing import independent
from bicpick.regression.design.matrix import triangular
from bicpick.regression.fitters.base import WorkingModel
from bicpick.regression.model_space import Masks, Space
from bicpick.regression.search.gains import move_gains
from bicpick.regression.search.problem import Problem

_BEYOND_DOUBT = 20.0  # In -2 ln L.
_LEAST_COLUMNS = 30  # Fewer are not worth a second kind of step.
_MOST_COLUMNS = 500


@dataclass(frozen=True, eq=False)
class AnchoredSpace:
    """`space` and `surrogate` are over the terms other than the `anchors`, and give the same scores as the whole."""

    anchors: Masks
    space: Space
    surrogate: WorkingModel

    @classmethod
    def near(cls, problem: Problem, surrogate: WorkingModel, best: Masks) -> "AnchoredSpace | None":
        space, rules = problem.space, problem.space.rules
        if best @ space.widths < _LEAST_COLUMNS or rules.starts[-1] > min(surrogate.n_obs / 2, _MOST_COLUMNS):
            return None
        anchors = best & (move_gains(problem, best)[1] < -_BEYOND_DOUBT)
        # Other terms must not be able to stand in for it, even all together.
        masks = ~np.vstack([np.zeros_like(best), np.eye(space.n_terms, dtype=bool)[anchors]])
        likelihoods = problem.fitter.likelihoods(space.columns(masks))[0]
        anchors[anchors] = 2 * (likelihoods[0] - likelihoods[1:]) > _BEYOND_DOUBT
        anchors = space.with_needs(anchors)
        if anchors @ space.widths < _LEAST_COLUMNS or anchors.all():
            return None
        chosen, others, size = space.columns(anchors), np.flatnonzero(~anchors), int(anchors.sum())
        basis = independent(surrogate.columns, np.flatnonzero(chosen).tolist(), surrogate.columns[:0])[1]
        rest = surrogate.columns[np.append(~chosen, True)]
        for _ in range(2):
            rest = rest - (rest @ basis.T) @ basis
        part = space.part(others).rules
        own = part._replace(
            starts=part.starts - part.starts[0],
            bits=rules.bits[others],
            distinct=rules.distinct[int(anchors @ rules.bits) :],
            most_terms=rules.most_terms - size,
            most_columns=rules.most_columns - int(anchors @ space.widths),
            rank_penalty=rules.rank_penalty[len(basis) :],
            size_penalty=rules.size_penalty[size:],
            size_prior=rules.size_prior[size:],
            log_odds=rules.log_odds[others],
        )
        exchanges = (
            None if space.exchanges is None else space.exchanges[~space.exchanges[:, anchors].any(axis=1)][:, others]
        )
        return cls(
            anchors, Space(own, exchanges), surrogate._replace(columns=np.ascontiguousarray(triangular(rest.T).T))
        )
