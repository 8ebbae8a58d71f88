"""Densities at tied values can flatter a family. These checks rescore with the rounding taken into account."""

from collections.abc import Iterator, Sequence

import numpy as np

from bicpick.comparison import DECISIVE, NEAR_TIE
from bicpick.criteria import Criterion
from bicpick.distributions.family import Family
from bicpick.distributions.fitting import fit_families, left_out
from bicpick.distributions.sample import Rows, Sample
from bicpick.fit import Fit
from bicpick.notes import Note

ON_TIES = "degenerate: its support ends on a tied value, which inflates the density"

_MOST_CONTENDERS = 6


def grid_step(rows: Rows) -> float | None:
    """The step of the even grid that the exact values lie on, if some are tied and there is one."""
    gaps = np.diff(rows.exact)
    if not gaps.size or rows.exact_counts.max() == 1:
        return None
    with np.errstate(all="ignore"):
        step = gaps[gaps < 1.5 * gaps.min()].mean()
        return float(f"{step:.6g}") if np.all(np.abs(gaps / step - np.round(gaps / step)) < 0.02) else None


def without_flattered_edges(
    fits: Sequence[Fit], families: Sequence[Family], sample: Sample, criterion: Criterion
) -> list[Fit]:
    """Take out each contender that only contends because its support ends on a tied value.

    Half of that value's rounding interval is outside the support, yet its density is credited in full.
    """
    rows, by_name = sample.rows, {family.name: family for family in families}
    ranked = _ranked(fits, criterion)
    edged = [fit.name for fit in ranked if _ends_on_tie(fit, rows)]
    rival = next((fit for fit in ranked if fit.name not in edged), None)
    if rival is None:
        return list(fits)
    leads = {fit.name: criterion.score(rival) - criterion.score(fit) for fit in ranked if fit.name in edged}
    suspects = [by_name[name] for name, lead in leads.items() if lead > -DECISIVE]
    if not suspects:
        return list(fits)
    step = grid_step(rows) or np.diff(rows.exact)[[0, -1]].min()
    fair_rival, *refits = fit_families([by_name[rival.name], *suspects], sample.rounded(step))
    flattered = {
        refit.name
        for refit in refits
        if not refit.ok
        or not fair_rival.ok
        or criterion.score(fair_rival) - criterion.score(refit) < min(0, leads[refit.name] - NEAR_TIE)
    }
    return [left_out(by_name[fit.name], ON_TIES, fit.n_obs) if fit.name in flattered else fit for fit in fits]


def rounding_notes(
    fits: Sequence[Fit], families: Sequence[Family], sample: Sample, criterion: Criterion
) -> Iterator[Note]:
    """A doubt if the values are coarsely rounded, and the winner would lose once that is allowed for."""
    step, ranked = grid_step(sample.rows), _ranked(fits, criterion)[:_MOST_CONTENDERS]
    if step is None or step < sample.rows.middle[1] / 20 or len(ranked) < 2:
        return
    contenders = [family for family in families if family.name in {fit.name for fit in ranked}]
    refits = _ranked(fit_families(contenders, sample.rounded(step)), criterion)
    scores = {refit.name: criterion.score(refit) for refit in refits}
    if refits and scores.get(ranked[0].name, np.inf) > scores[refits[0].name] + NEAR_TIE:
        yield Note(
            "rounding_matters",
            f"The values look rounded to steps of {step:g}, and allowing for that '{refits[0].name}' beats "
            f"'{ranked[0].name}'. Set step to {step:g} to score rounding intervals instead of densities.",
            doubt=True,
        )


def _ranked(fits: Sequence[Fit], criterion: Criterion) -> list[Fit]:
    return sorted((fit for fit in fits if fit.ok and np.isfinite(criterion.score(fit))), key=criterion.score)


def _ends_on_tie(fit: Fit, rows: Rows) -> bool:
    if rows.exact.size < 2:
        return False
    ends = [0, -1]
    is_on = np.abs(rows.exact[ends] - fit.model.support()) < 1e-3 * np.diff(rows.exact)[ends]
    return bool(np.any(is_on & (rows.exact_counts[ends] > 1)))
