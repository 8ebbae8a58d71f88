"""An estimate of the time that a search still needs, shown only once that is minutes."""

from bicpick.runtime import progress
from bicpick.runtime.jit import now

LONG_SECONDS = 90.0


class Forecast:
    """`advice` says how to narrow the search. The clock starts now, and stands still while kernels compile."""

    def __init__(self, advice: str) -> None:
        self.advice, self._start, self._announced = advice, now(), LONG_SECONDS / 2

    @property
    def elapsed(self) -> float:
        return now() - self._start

    def expect(self, seconds: float, reason: str) -> None:
        """Say that the search will take these `seconds` in all, unless over half of that has been said."""
        if seconds >= 2 * self._announced and (minutes := round((seconds - self.elapsed) / 60)) > 0:
            self._announced = seconds
            left = "another minute" if minutes == 1 else f"{minutes} more minutes"
            progress.say(f"{reason} The search will take roughly {left}. {self.advice}")
