"""`Walk`: the counts to fit next, where there are too many to fit them all."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from bicpick.clustering.search.finishing import beside

_STRIDE = 1.2


@dataclass(frozen=True)
class Walk:
    """Each count up to `dense`, and then ever longer strides, while the score has not turned.

    The `also` counts are fitted too, and the gaps beside the leader are halved until none of `counts` is left there.
    The walk may go `overshoot` past them, since merges from there are good starts.
    """

    counts: Sequence[int]
    also: Sequence[int]
    dense: int
    overshoot: int

    def __call__(self, visited: Collection[int], leader: int | None) -> list[int]:
        count, reach = 1, max(self.dense, self.counts[0] if leader is None else leader + max(3, leader // 2))
        while count in visited:
            count = count + 1 if count < self.dense else max(count + 1, round(count * _STRIDE))
        wanted = [count] if count <= min(reach, self.counts[-1] + self.overshoot) else []
        wanted += [*self.also, *(end for end in (self.counts[0], self.counts[-1]) if end <= reach)]
        if (missing := [count for count in wanted if count not in visited]) or leader is None:
            return missing[:1]
        spans = (sorted([leader, side]) for side in beside(leader, [*visited, self.counts[-1] + 1]))
        gaps = ([count for count in self.counts if low < count < high] for low, high in spans)
        return [gap[len(gap) // 2] for gap in gaps if gap]
