"""The columns and tables that every ranking shows to people."""

from collections.abc import Sequence

from bicpick.core.criteria import Criterion
from bicpick.core.display import Column, Table, fixed, probability
from bicpick.core.glossary import MEANINGS, criterion_meaning
from bicpick.core.notes import counted, listed
from bicpick.core.ranking import Row


def score_columns(rows: Sequence[Row], criterion: Criterion, shares: Sequence[float | None] | None) -> list[Column]:
    """`shares` replace the rows' own weights."""
    label, kind = criterion.label, criterion.weights
    columns = [
        Column("log-lik", [fixed(row.fit.log_likelihood) for row in rows], meaning=MEANINGS["log-lik"]),
        Column("params", [f"{round(row.fit.n_params, 2):.10g}" for row in rows], meaning=MEANINGS["params"]),
        Column(label, [fixed(row.score) for row in rows], meaning=criterion_meaning(label)),
        Column("delta", [fixed(row.delta) for row in rows], meaning=f"Delta: {label} less that of the best model."),
    ]
    shares = [row.posterior for row in rows] if shares is None else shares
    if kind and any(share is not None for share in shares):
        columns.append(Column(kind, [probability(share) for share in shares], meaning=MEANINGS[kind]))
    return columns


def excluded_tables(rows: Sequence[Row], most: int) -> list[Table]:
    """The excluded models under at most `most` reasons; no table if there are none."""
    by_reason: dict[str, list[str]] = {}
    for row in rows:
        if not row.ok:
            by_reason.setdefault(row.status, []).append(row.fit.name)
    reasons = list(by_reason)[:most]
    n_hidden = sum(len(names) for names in list(by_reason.values())[most:])
    columns = [
        Column("model", [listed(by_reason[reason], most=3) for reason in reasons], numeric=False),
        Column("why", reasons, numeric=False),
    ]
    footer = f"... and {counted(n_hidden, 'more model')}." if n_hidden else ""
    return [Table("Excluded from the ranking", columns, footer)] if reasons else []
