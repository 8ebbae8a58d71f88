"""Calls on a few rows that compile the kernels of a clustering, the last that it needs first (see `compiling_ahead`)."""

import math

import numpy as np

from bicpick.clustering.components.collapse import has_collapsed
from bicpick.clustering.components.gaussian import Gaussian
from bicpick.clustering.components.packing import packed
from bicpick.clustering.em import iteration
from bicpick.clustering.em.classification import best_partition
from bicpick.clustering.em.e_step import to_memberships
from bicpick.clustering.em.fused import FusedMixture
from bicpick.clustering.em.mixture import EmRun
from bicpick.clustering.sample import Sample

_SAMPLE = Sample(np.arange(10.0).reshape(5, 2), np.ones(5))
_START = packed(np.ones(1), np.zeros((1, 2)), np.ones((1, 1, 2)))


def _mixture(*, is_hard: bool) -> FusedMixture:
    return FusedMixture(component=Gaussian("VVI", np.zeros(2), np.zeros(2), is_hard), is_hard=is_hard, scales=np.ones(2))


def kmeans() -> None:
    stopping = iteration.Stopping(0.0, 0.0, 0)
    _mixture(is_hard=True).best_run([_START], _SAMPLE, stopping, -math.inf, np.zeros(1, np.int64))


def mixture() -> None:
    soft = _mixture(is_hard=False)
    summary = soft.summarise(_START, _SAMPLE)
    soft.component.is_degenerate(_START, 5)
    EmRun(soft, _START, 5).advance(summary)
    soft.classify(_START, _SAMPLE.values)


def clusters() -> None:
    soft = _mixture(is_hard=False)
    soft.component.start(_START)
    soft.component.is_degenerate(_START, 5)
    to_memberships(np.zeros((1, 5)), _SAMPLE.frequencies)


# By command: the rehearsal, and a kernel that is cached once the command has run.
REHEARSALS = {
    "kmeans": (kmeans, best_partition),
    "mixture": (mixture, iteration.advance),
    "clusters": (clusters, has_collapsed),
}
