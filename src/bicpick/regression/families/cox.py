"""Times to an event, some of them censored, under proportional hazards (Cox 1972).

The baseline hazard absorbs the intercept. Its place holds minus the mean linear predictor, so that a prediction is a
hazard relative to that of a row with average predictors.
"""

from dataclasses import replace

import numpy as np

from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, counted
from bicpick.core.observations import Observations
from bicpick.regression.coefficients import ONE_PER_COLUMN
from bicpick.regression.design.aliasing import TermLayout
from bicpick.regression.design.data import RegressionData
from bicpick.regression.design.matrix import Design, DesignSpec, ResponseColumns, triangular
from bicpick.regression.families.base import GlmFamily
from bicpick.regression.fitters.glm import require_room
from bicpick.regression.fitters.objective import ObjectiveFitter, Parametrisation
from bicpick.regression.fitters.risk_sets import CoxObjective, RiskSets
from bicpick.regression.fitters.whitening import Whitening
from bicpick.regression.model_space import Floats, Masks
from bicpick.runtime.workers import Workers

MOST_EVENTS = 100_000_000


class CoxFamily(GlmFamily):
    name, title, ratio = "cox", "Cox proportional-hazards regression", "hazard ratio"
    measure, unit = "Cox partial likelihood", "event"
    inverse_link = np.exp
    needs_intercept = is_survival = True

    def n_obs(self, data: RegressionData) -> int:
        """The events (Volinsky and Raftery 2000)."""
        rows = data.sample.rows
        if not 2 <= (n_events := int(rows.filled("frequencies") @ rows.filled("events"))) <= MOST_EVENTS:
            raise BicpickError(
                f"A Cox model needs from 2 to {MOST_EVENTS:,} events, and '{data.spec.response}' has {n_events:,}. "
                "Check how the events are coded, and any frequencies."
            )
        return n_events

    def parameter_counts(self, spec: DesignSpec, rank: int) -> dict[str, int]:
        return {"slopes": rank - 1}

    def check(self, rows: ResponseColumns) -> tuple[Masks, str, str]:
        return rows.response >= 0, "times of at least 0", "Correct or remove those rows."

    def is_degenerate(self, rows: ResponseColumns) -> bool:
        return bool(np.ptp(rows.response) == 0 and np.ptp(rows.filled("events")) == 0)

    def may_saturate(self, rows: ResponseColumns) -> bool:
        return False

    def design_factor(self, data: RegressionData) -> Floats:
        """A column informs only by how it varies among rows that are at risk together."""
        design, factor = data.sample, data.factor.unshifted()
        require_room(design.n_rows, factor.shape[1])
        self.n_obs(data)
        sets = RiskSets.of(design.rows)
        within = sets.within_strata(design.augmented(slice(0, design.n_rows))) * np.sqrt(sets.counts)
        return triangular(np.vstack([factor[:1], within.T]))

    def fitter(self, data: RegressionData, layout: TermLayout, workers: Workers) -> ObjectiveFitter:
        whitening = Whitening.of(self.design_factor(data), layout, True, data.factor.n_obs)
        sets, maps = RiskSets.of(data.sample.rows), Parametrisation(whitening, ONE_PER_COLUMN, *np.empty((2, 0)))
        columns = sets.within_strata(whitening.standardised(data.sample))
        return ObjectiveFitter(CoxObjective(sets, data.sample.rows.filled("offset")), maps, columns, workers)

    def observations(self, design: Design) -> Observations:
        """As the adapter for statsmodels has them: times, events, entry times and strata."""
        rows, events = design.rows, design.rows.filled("events")
        has_ties = len(np.unique(rows.response[events > 0])) < rows.filled("frequencies") @ events
        strata = np.zeros(design.n_rows) if rows.groups is None else rows.groups
        return replace(
            design.observations,
            values=np.column_stack([rows.response, events, np.zeros(design.n_rows), strata]),
            measure=self.measure + " with Efron's ties" * bool(has_ties),
            row_advice="Cox models also need the same strata.",
        )

    def data_notes(self, data: RegressionData) -> list[Note]:
        groups, n_events = data.sample.rows.groups, self.n_obs(data)
        n_censored = round(data.factor.n_obs) - n_events
        strata = "" if groups is None else f", within {counted(groups.max() + 1, 'stratum', 'strata')}"
        message = (
            f"The likelihood is partial, with Efron's method for ties{strata}. n is the {n_events:,} events, and the "
            f"other {n_censored:,} times are censored. Proportional hazards were assumed, not tested."
        )
        return [Note("convention", message)]
