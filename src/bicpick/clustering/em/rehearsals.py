"""Calls on a few rows that compile the kernels of a clustering, for `compiling_ahead`."""

import numpy as np

from bicpick.clustering.components.collapse import has_collapsed
from bicpick.clustering.components.gaussian import Gaussian
from bicpick.clustering.components.packing import packed
from bicpick.clustering.em import iteration
from bicpick.clustering.em.e_step import hard_pass, to_memberships
from bicpick.clustering.em.fused import FusedMixture
from bicpick.clustering.sample import Sample

_SAMPLE = Sample(np.arange(10.0).reshape(5, 2), np.ones(5))
_START = packed(np.ones(1), np.zeros((1, 2)), np.ones((1, 1, 2)))


def _mixture(*, is_hard: bool) -> FusedMixture:
    return FusedMixture(
        component=Gaussian("VVI", np.zeros(2), np.zeros(2), is_hard), is_hard=is_hard, scales=np.ones(2)
    )


def kmeans() -> None:
    _mixture(is_hard=True).moments(_START, _SAMPLE)


def mixture() -> None:
    soft = _mixture(is_hard=False)
    soft.summarise(_START, _SAMPLE)
    soft.component.is_degenerate(_START, 5)
    iteration.advance(iteration.begun(_START.ravel()), _START.ravel(), 0.0, 0.0, np.ones(1))
    soft.classify(_START, _SAMPLE.values)


def clusters() -> None:
    soft = _mixture(is_hard=False)
    soft.component.start(_START)
    to_memberships(np.zeros((1, 5)), _SAMPLE.frequencies)
    soft.component.is_degenerate(_START, 5)


# By command: the rehearsal, and a kernel that is cached once the command has run.
REHEARSALS = {
    "kmeans": (kmeans, hard_pass),
    "mixture": (mixture, iteration.advance),
    "clusters": (clusters, has_collapsed),
}
