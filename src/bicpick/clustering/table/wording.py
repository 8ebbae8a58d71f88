"""A table's mixture in words and tables for people."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from bicpick.clustering.table.model import ClustersModel
from bicpick.clustering.table.variables import CATEGORICAL, CONTINUOUS, COUNT
from bicpick.core.display import Column, Table, fixed
from bicpick.core.notes import counted, listed, shortened

_POWERS = {
    1: "as it is",
    0.5: "square root",
    0: "logarithm",
    -0.5: "reciprocal square root",
    -1: "reciprocal",
    2: "square",
}
_MOST_COMPONENTS = 12
_SHARES = (
    "A share of the population is the model's estimate. It can differ from the class's share of the rows, where "
    "each row counts wholly for its most probable class."
)
_TREATMENTS = (
    "A measurement is normal or Student t within a component, after any transform that is named. A value that is "
    "apart has a probability of its own. Alike in all: the column has one distribution in all components."
)


def treatment_table(treatment: pd.DataFrame, most: int) -> Table:
    """With at most `most` names for each way in which columns were treated."""
    names: dict[str, list[str]] = {}
    for row in treatment.itertuples():
        names.setdefault(", ".join(_phrases(row)), []).append(shortened(row.Index))
    columns = [
        Column("treated as", list(names), numeric=False, meaning=_TREATMENTS),
        Column("columns", [listed(each, most=most) for each in names.values()], numeric=False, wraps=True),
    ]
    return Table("How the columns were treated", columns)


def _phrases(row: Any) -> Iterator[str]:
    if row.type == CONTINUOUS:
        yield "measurement" if row.power == 1 else f"measurement, {_POWERS[row.power]}"
    elif row.type == COUNT:
        yield "count"
    elif row.type == CATEGORICAL:
        yield "yes/no item" if row.n_levels == 2 else "category"
    else:
        yield "rating" if row.ordered else "rating, with free probabilities"
    if row.heaps:
        yield f"with {listed(f'{heap:z.6g}' for heap in row.heaps)} apart"
    if not row.differing:
        yield "alike in all"


def item_tables(model: ClustersModel, most_lines: int, most_components: int = _MOST_COMPONENTS) -> list[Table]:
    """For latent classes: the probability of each answer. A yes/no item needs only its second level."""
    found = model.item_probabilities()
    names = found.index.get_level_values("column")
    found = found[names.duplicated() | (names.map(names.value_counts()) > 2)]
    shown = found.iloc[:most_lines, :most_components]
    answers = [f"{shortened(name, 20)} = {shortened(level, 16)}" for name, level in shown.index]
    meaning = "Each numbered column is a class, with the probability that its members give each answer."
    columns = [Column("answer", ["(share of the population)", *answers], numeric=False, meaning=meaning)]
    for (number, values), weight in zip(shown.items(), model.component_weights, strict=False):
        columns.append(Column(str(number), [fixed(value, 3) for value in (weight, *values)]))
    whole = f"{counted(len(found), 'line')} and {counted(found.shape[1], 'class', 'classes')}"
    footer = _SHARES + f" The report and the JSON have all {whole}." * (shown.size < found.size)
    return [Table("Item probabilities by class", columns, footer, leads=True)]


def model_in_words(treatment: pd.DataFrame, has_gaps: bool) -> Iterator[str]:
    """The sentences of the methods paragraph that apply to these columns."""
    types = set(treatment["type"])
    if CONTINUOUS in types:
        yield (
            "Measurements were Gaussian or Student t after a Box-Cox power, whose Jacobian is part of the likelihood, "
            "with covariances from the families of Celeux and Govaert (1995) or, for ten or more, of factor "
            "analysers (McNicholas and Murphy 2008; Baek, McLachlan and Flack 2010)."
        )
    kinds = {
        COUNT: "counts were negative binomial",
        "ordinal": "ratings followed an adjacent-category logit or had free probabilities",
        CATEGORICAL: "categories had free probabilities",
    }
    if discrete := [words for kind, words in kinds.items() if kind in types]:
        yield f"Within a component, {listed(discrete)}, each independently of all other columns."
    if treatment["heaps"].map(len).any():
        yield "Zeros, floors and ceilings on which rows were heaped had probabilities of their own."
    if not treatment["differing"].all():
        yield "Some columns had one distribution in all components; their choice was charged as in the extended BIC."
    if has_gaps:
        yield "Missing cells were left out of the likelihood, which assumes that they are missing at random."
