"""The one exception and the one warning that bicpick raises."""


class BicpickError(ValueError):
    """A refusal. The message names the cause and the next step."""


class BicpickWarning(UserWarning):
    """A result has notes that cast doubt on it. Raised at most once per search."""
