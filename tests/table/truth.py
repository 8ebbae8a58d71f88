"""Tables with known groups, and their likelihoods by SciPy and plain NumPy."""

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import boxcox, logsumexp


def mixed_table(n_rows=300, seed=0, gaps=0.0):
    """Two groups that differ in a column of every kind."""
    random = np.random.default_rng(seed)
    groups = (random.random(n_rows) < 0.35).astype(int)
    frame = pd.DataFrame(
        {
            "height": random.normal(7.0 * groups - 3),
            "income": random.lognormal(3 + 2 * groups, 0.8),
            "spend": random.lognormal(2 + groups, 0.7) * (random.random(n_rows) < 0.4 + 0.4 * groups),
            "visits": random.negative_binomial(6, 6 / (9 + 12 * groups)),
            "rating": np.rint(random.normal(2.3 + 1.4 * groups)).clip(1, 5),
            "colour": np.array(["red", "green", "blue"])[random.binomial(2, 0.2 + 0.6 * groups)],
            "member": random.random(n_rows) < 0.2 + 0.6 * groups,
        }
    )
    return frame.mask(random.random(frame.shape) < gaps) if gaps else frame, groups


def item_table(n_rows=400, n_items=5, seed=0):
    """Yes/no items of two latent classes."""
    random = np.random.default_rng(seed)
    chances = np.where(random.random((n_rows, 1)) < 0.4, 0.85, 0.15)
    return pd.DataFrame(np.where(random.random((n_rows, n_items)) < chances, "yes", "no")).add_prefix("q")


def codes(result):
    return {note.code for note in result.notes}


def marginal_log_density(values, mean, covariance, df=None):
    """Of each row's observed cells, under a Gaussian or a Student t."""
    found, is_seen = np.zeros(len(values)), ~np.isnan(values)
    for seen in np.unique(is_seen[is_seen.any(axis=1)], axis=0):
        rows, own = (is_seen == seen).all(axis=1), (mean[seen], covariance[np.ix_(seen, seen)])
        law = stats.multivariate_t(*own, df) if df else stats.multivariate_normal(*own)
        found[rows] = law.logpdf(values[rows][:, seen])
    return found


def reported_log_density(model, frame):
    """Each row's log-likelihood from nothing but the estimates that the model reports."""
    treatment, items, counts = model.treatment(), model.item_probabilities(), model.count_means()
    joint, rest = np.tile(np.log(model.component_weights), (len(frame), 1)), {}
    for name, how in treatment.iterrows():
        cells = frame[name].dropna()
        if how.n_levels:
            levels = cells if cells.dtype.kind in "if" else cells.astype(str)
            joint[cells.index] += np.log(items.loc[name].loc[levels.tolist()].to_numpy())
            continue
        if how.heaps:
            levels = [cell if cell in how.heaps else "any other value" for cell in cells]
            joint[cells.index] += np.log(items.loc[name].loc[levels].to_numpy())
            cells = cells[~cells.isin(how.heaps)]
        if how.type == "count":
            (*means, shape), origin = counts.loc[name], int(0 in how.heaps)
            chances = shape / (shape + np.array(means) - origin)
            joint[cells.index] += stats.nbinom.logpmf(cells.to_numpy()[:, None] - origin, shape, chances)
        elif how.power == 1:
            rest[name] = cells
        else:
            rest[name] = boxcox(cells + how["shift"], how.power)
            joint[cells.index] += (how.power - 1) * np.log(cells + how["shift"]).to_numpy()[:, None]
    if rest:
        found = model.measurements()
        values = pd.DataFrame(rest, frame.index)[list(found.columns)].to_numpy(float)
        is_differing = treatment["differing"][list(found.columns)].to_numpy()
        for c, own in enumerate(zip(found.means, found.covariances, strict=True)):
            for is_in, df in ((is_differing, found.tail_df), (~is_differing, None)):
                joint[:, c] += marginal_log_density(np.where(is_in, values, np.nan), *own, df)
    return logsumexp(joint, axis=1)


def em_with_gaps(values, labels, is_shared, n_steps=60):
    """Ghahramani and Jordan's EM from a partition. Returns the log-likelihood, the means and the covariances."""
    is_gap, d = np.isnan(values), values.shape[1]
    weights = np.bincount(labels) / len(labels)
    means = np.array([np.nanmean(values[labels == c], axis=0) for c in range(len(weights))])
    covariances = np.array([np.eye(d)] * len(weights))
    for _ in range(n_steps):
        joint = np.array([marginal_log_density(values, *own) for own in zip(means, covariances, strict=True)])
        joint += np.log(weights)[:, None]
        memberships = np.exp(joint - logsumexp(joint, axis=0))
        for mean, covariance, shares in zip(means, covariances, memberships, strict=True):
            filled, spread = values.copy(), np.zeros((d, d))
            for gap in np.unique(is_gap[is_gap.any(axis=1)], axis=0):
                rows, cross = (is_gap == gap).all(axis=1), covariance[np.ix_(~gap, gap)]
                slopes = np.linalg.solve(covariance[np.ix_(~gap, ~gap)], cross)
                filled[np.ix_(rows, gap)] = mean[gap] + (values[np.ix_(rows, ~gap)] - mean[~gap]) @ slopes
                spread[np.ix_(gap, gap)] += shares[rows].sum() * (covariance[np.ix_(gap, gap)] - cross.T @ slopes)
            mean[:] = shares @ filled / shares.sum()
            covariance[:] = ((filled - mean).T * shares @ (filled - mean) + spread) / shares.sum()
        weights = memberships.mean(axis=1)
        if is_shared:
            covariances[:] = np.tensordot(weights, covariances, 1)
    return logsumexp(joint, axis=0).sum(), means, covariances
