"""The mixture grid of data in memory, with its tasks on a cluster."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import dask
import numpy as np

from bicpick.clustering.kmeans.moments import read_only
from bicpick.clustering.mixture.tasks import Solution, Task
from bicpick.data.dask.rows import computed, opaque
from bicpick.runtime.workers import serial_blas


def spread_over(scheduler: Any, work: Callable[[Task], Any], tasks: Iterable[Task]) -> Sequence[Mapping[str, Solution]]:
    """A round of the grid as one Dask graph. The rows travel once per round, inside `work`."""
    shared = opaque([work])
    return computed(dask.delayed([opaque(_performed)(shared, opaque([task])) for task in tasks]), scheduler)


def _performed(boxed_work: list[Any], boxed_task: list[Task]) -> Mapping[str, Solution]:
    """Arrays come off the wire writable or not, and each variation would compile again."""
    (work,), task = boxed_work, copy.deepcopy(boxed_task[0])
    setting, stop = copy.deepcopy(work.keywords["setting"]), np.zeros(1, dtype=np.int64)
    with serial_blas():
        return work(task, rows=read_only(work.keywords["rows"]), setting=setting, stop=stop)
