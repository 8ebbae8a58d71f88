"""`Part`: the distribution of some columns within a component. Given the component, parts are independent."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bicpick.clustering.sample import Floats, Labels

Places = NDArray[np.intp]
Expectation = tuple[Floats, Callable[[Floats], Floats]]


class Part(ABC):
    """Parameters have shape (components, `size`), and statistics and memberships a line for each component too.

    `rows` are what `read` makes of the part's columns, once for all the passes over them. A gap is NaN.
    """

    size: int

    @abstractmethod
    def read(self, values: Floats) -> Any: ...

    @abstractmethod
    def parameter_counts(self, n_components: int) -> dict[str, int]: ...

    @abstractmethod
    def expect(self, parameters: Floats, rows: Any) -> Expectation:
        """The log-density of each row's observed cells, and the sufficient statistics as a function of memberships."""

    @abstractmethod
    def maximise(self, statistics: Floats, parameters: Floats) -> Floats:
        """The M-step, or a step towards it. NaN where a component has collapsed."""

    @abstractmethod
    def start(self, rows: Any, memberships: Floats) -> Floats:
        """First parameters for components that hold these shares of the rows."""

    @abstractmethod
    def sample(self, parameters: Floats, labels: Labels, random: np.random.Generator) -> Floats: ...

    @abstractmethod
    def contrast(self, parameters: Floats, sides: Floats, rows: Any, at: Places) -> tuple[Floats, float]:
        """Where the rows numbered `at` lie on the axis that tells two clusters apart, as the second's log-odds.

        Each line of `sides` has one cluster's shares of the components. With the places comes the most that one
        column's step from a level to the next typically moves a row along the axis.
        """

    def is_degenerate(self, parameters: Floats, n_obs: int) -> bool:
        return False

    def rows_needed(self, n_components: int) -> int:
        return n_components


def member_gaps(means: Floats, sides: Floats) -> Floats:
    """Lines whose cross-products are what the components' means add to the mean covariance of two clusters."""
    side, member = np.nonzero((sides > 0) & (sides < 1))
    return (means[member] - (sides @ means)[side]) * np.sqrt(sides[side, member] / 2)[:, None]
