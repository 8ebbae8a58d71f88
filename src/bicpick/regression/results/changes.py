"""Models' names are long, so a model is told by how it differs from the best."""

from collections.abc import Sequence
from dataclasses import replace

from bicpick.core.display import Table, display_width
from bicpick.core.notes import listed

_WIDEST_FIRST_COLUMN = 50


def changes(terms: Sequence[str], best: Sequence[str]) -> dict[str, str]:
    """The terms that are added (+), and then those that are dropped (-)."""
    return {term: "+" for term in terms if term not in best} | {term: "-" for term in best if term not in terms}


def as_changes(terms: Sequence[str], best: Sequence[str]) -> str:
    return " ".join(["best", *(f"{sign} {term}" for term, sign in changes(terms, best).items())])


def changes_in_words(terms: Sequence[str], best: Sequence[str]) -> str:
    signs = changes(terms, best)
    by_verb = {verb: [term for term in signs if signs[term] == sign] for verb, sign in (("adds", "+"), ("drops", "-"))}
    return " and ".join(f"{verb} {listed(own)}" for verb, own in by_verb.items() if own)


def with_room_for_models(table: Table) -> Table:
    """The first column names the models. If it is too wide, it goes last, where its lines can wrap."""
    models, *others = table.columns
    if max(map(display_width, models.cells), default=0) <= _WIDEST_FIRST_COLUMN:
        return table
    return replace(table, columns=[*others, replace(models, wraps=True)])
