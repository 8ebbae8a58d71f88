import numpy as np
import pytest

from bicpick.clustering.sample import Sample

COUNTS = np.r_[np.ones(900), np.full(99, 10), 2_110]
SAMPLE = Sample(np.arange(1000.0)[:, None], COUNTS)


def test_a_draw_takes_every_observation_with_the_same_chance_and_at_most_once():
    random, taken = np.random.default_rng(0), np.zeros((300, 1000))
    for own in taken:
        drawn = SAMPLE.drawn(400, random)
        assert drawn.frequencies.min() >= 1
        own[drawn.values[:, 0].astype(int)] = drawn.frequencies
    assert (taken <= COUNTS).all()
    assert (taken == taken.round()).all()
    assert np.abs(taken.sum(axis=1) - 400).max() < 5 * np.sqrt(400)
    for count in np.unique(COUNTS):
        assert taken[:, count == COUNTS].mean() / count == pytest.approx(400 / COUNTS.sum(), rel=0.03)


def test_a_draw_follows_the_seed():
    first, again, other = (SAMPLE.drawn(400, np.random.default_rng(seed)).values.tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_few_distinct_rows_are_kept_whole_however_often_they_occur():
    drawn = SAMPLE.drawn(1000, np.random.default_rng(0))
    assert (drawn.n_obs, drawn.frequencies.tolist()) == (4000, COUNTS.tolist())
