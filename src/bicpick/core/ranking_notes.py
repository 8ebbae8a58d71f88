"""The doubts that any ranking can raise: too few observations, a near tie, and a prior that decides."""

from collections.abc import Iterator, Sequence

from bicpick.core.criteria import Criterion
from bicpick.core.display import probability
from bicpick.core.notes import Note, counted, quoted
from bicpick.core.ranking import Row, rivals

NEAR_TIE = 2.0
DECISIVE = 10.0
LEAST_OBS_PER_PARAM = 10


def ranking_notes(rows: Sequence[Row], criterion: Criterion) -> Iterator[Note]:
    winner, label = rows[0], criterion.label
    contenders = (row.fit for row in rows if row.ok and row.delta < DECISIVE)
    crowded = next((fit for fit in contenders if fit.n_obs < LEAST_OBS_PER_PARAM * fit.n_params), None)
    if crowded is not None and criterion.name not in ("aicc", "laplace"):
        yield Note(
            "few_observations",
            f"'{crowded.name}' has {counted(round(crowded.n_params, 2), 'parameter')} for "
            f"{counted(crowded.n_obs, 'observation')}. {label} assumes many observations per parameter "
            f"(about {LEAST_OBS_PER_PARAM} or more), so take the differences as rough.",
            doubt=True,
        )
    if tied := {row.identity: None for row in rivals(rows, winner) if row.delta < NEAR_TIE}:
        yield Note(
            "near_tie",
            f"Near tie: {quoted(tied, most=4)} {'is' if len(tied) == 1 else 'are'} within {NEAR_TIE:g} {label} of "
            f"'{winner.fit.name}'. The data do not settle the choice; report them together.",
            doubt=True,
        )
    favourite = min((row for row in rows if row.ok), key=lambda row: row.delta / 2 - row.log_prior)
    if favourite.identity != winner.identity and favourite.posterior is not None:
        yield Note(
            "prior_decides",
            f"'{winner.fit.name}' has the best {label}, but with your prior '{favourite.fit.name}' has the "
            f"highest {criterion.weights} ({probability(favourite.posterior)}). Report both.",
            doubt=True,
        )
