"""What the closer look at the leading partitions works with: a sample to search on, and all rows to decide."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bicpick.clustering.kmeans.board import Board
from bicpick.clustering.kmeans.climb import Candidate, Climber, Pass, Trial, one_block
from bicpick.clustering.kmeans.moments import Floats
from bicpick.core.comparison import DECISIVE
from bicpick.runtime.workers import Workers

N_CONTENDERS = 3
_MOST_PASSES = 15


@dataclass(frozen=True, eq=False)
class Contest:
    """Searches on `sample`, and scores on all `n_obs` rows through `full_pass`, adding to `board`."""

    board: Board
    sample: Floats
    full_pass: Pass
    n_obs: int
    rounding: Floats
    workers: Workers

    @property
    def is_sampled(self) -> bool:
        return len(self.sample) < self.n_obs

    @property
    def sample_price(self) -> float:
        return min(self.board.price, max(math.log(len(self.sample)), 2))

    @property
    def bar(self) -> float:
        """The cost above which a candidate is decisively behind."""
        return min((standing.cost for standing in self.board.cells()), default=math.inf) + DECISIVE

    def on_sample(self, codes: Sequence[str]) -> Climber:
        return Climber(one_block(self.sample), codes, self.rounding, self.sample_price)

    def on_all_rows(
        self, trials: Sequence[Trial], codes: Sequence[str], bar: float, *, reassign: bool
    ) -> Sequence[Candidate | None]:
        climber = Climber(self.full_pass, codes, self.rounding, self.board.price)
        least_gain = 0.1 + 1e-5 * self.n_obs
        return climber.climb(trials, reassign=reassign, most_passes=_MOST_PASSES, least_gain=least_gain, bar=bar)


def near(candidate: Candidate) -> Candidate:
    """A sample has brought the degrees of freedom close, so all rows need try only small changes."""
    return replace(candidate, trial=replace(candidate.trial, df_stride=1.1))
