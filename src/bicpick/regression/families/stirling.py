"""The log-gamma function in a form that stays exact as a dispersion vanishes."""

import math

from bicpick.runtime.jit import kernel


@kernel(borrows=True)
def remainder(inverse: float) -> tuple[float, float, float]:
    """ln gamma(x) less Stirling's formula, as a function of 1 / x, with its first two derivatives in that."""
    x = shifted = 1 / inverse
    product, harmonic, squares = 1.0, 0.0, 0.0
    while shifted < 12:  # The series needs a large argument.
        product, harmonic, squares = product * shifted, harmonic + 1 / shifted, squares + 1 / shifted**2
        shifted += 1
    r, r2 = 1 / shifted, 1 / shifted**2
    value = r * (1 / 12 - r2 * (1 / 360 - r2 * (1 / 1260 - r2 * (1 / 1680 - r2 / 1188))))
    first = 1 / 12 - r2 * (1 / 120 - r2 * (1 / 252 - r2 * (1 / 240 - r2 / 132)))
    second = -r * (1 / 60 - r2 * (1 / 63 - r2 * (1 / 40 - r2 * 2 / 33)))
    if shifted == x:
        return value, first, second
    log = math.log(shifted * inverse)
    value += (x - 0.5) * log + (shifted - x) * (math.log(shifted) - 1) - math.log(product)
    slope = log + (inverse - r) / 2 - harmonic - first * r2
    bend = r - inverse + (r2 - inverse**2) / 2 + squares + (second * r + 2 * first) * r * r2
    return value, -slope * x * x, (bend * x + 2 * slope) * x * x * x
