"""The inverse links that NumPy and SciPy lack. Those for classes take the last axis from logits to probabilities."""

import numpy as np
from scipy.special import expit, softmax

from bicpick.regression.model_space import Floats


def inverse_cloglog(linear: Floats) -> Floats:
    return -np.expm1(-np.exp(linear))


def inverse_cumulative_logit(logits: Floats) -> Floats:
    """A product, because a difference of two cumulative probabilities would lose the small ones."""
    chances = np.ones((*logits.shape[:-1], logits.shape[-1] + 1))
    chances[..., :-1] *= expit(logits)
    chances[..., 1:] *= expit(-logits)
    chances[..., 1:-1] *= -np.expm1(-np.diff(logits))
    return chances


def inverse_multinomial_logit(logits: Floats) -> Floats:
    """The logits are against the first class."""
    return softmax(np.insert(logits, 0, 0.0, axis=-1), axis=-1)
