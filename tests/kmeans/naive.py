"""Plain NumPy and SciPy twins of the k-means kernels and likelihoods."""

import numpy as np
from scipy import stats

from bicpick.clustering.sample import Sample


def each_once(values):
    return Sample(np.array(values, dtype=float, order="C"), np.ones(len(values)))


def clusters(seed=0, n_clusters=3, size=100, n_columns=2, apart=10):
    random = np.random.default_rng(seed)
    members = np.repeat(np.arange(n_clusters), size)
    return random.normal(size=(len(members), n_columns)) + apart * members[:, None], members


def nearest(rows, centres):
    return np.square(rows[:, None] - centres).sum(axis=2).argmin(axis=1)


def inertia(rows, labels):
    return sum(np.square(rows[labels == j] - rows[labels == j].mean(axis=0)).sum() for j in np.unique(labels))


def covariances(rows, labels, code, steps=0):
    groups = [rows[labels == j] for j in range(labels.max() + 1)]
    blur = np.eye(rows.shape[1]) * np.square(steps) / 12
    own = [np.atleast_2d(np.cov(group.T, bias=True)) + blur for group in groups]
    if code[0] == "E":
        own = [np.average(own, axis=0, weights=[len(group) for group in groups])] * len(groups)
    if code[1] == "I":
        return [np.eye(len(matrix)) * np.diag(matrix).mean() for matrix in own]
    return [np.diag(np.diag(matrix)) for matrix in own] if code[2] == "I" else own


def classification_log_likelihood(rows, labels, code):
    return sum(
        np.sum(
            np.log(np.mean(labels == j))
            + stats.multivariate_normal(rows[labels == j].mean(axis=0), matrix).logpdf(rows[labels == j])
        )
        for j, matrix in enumerate(covariances(rows, labels, code))
    )


def same_partition(first, second):
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


def codes(result):
    return {note.code for note in result.notes}
