"""The saved model of `select_clusters`.

Columns that are the same in every component cannot move a row, so they are listed but have no parameters.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from bicpick.clustering.result import ClusterComparison
from bicpick.clustering.sample import Floats
from bicpick.clustering.table.parts.base import Part
from bicpick.clustering.table.parts.counts import NegativeBinomials
from bicpick.clustering.table.parts.factors import Factors
from bicpick.clustering.table.parts.items import Items
from bicpick.clustering.table.parts.measurements import Measurements
from bicpick.clustering.table.powers import Transform
from bicpick.clustering.table.variables import CONTINUOUS, COUNT, TYPES, Field, TableColumns, TableVariable
from bicpick.core.errors import BicpickError
from bicpick.core.notes import quoted
from bicpick.output.saved import clustering
from bicpick.output.saved.document import Entry, Level, plain_level

LogDensity = Callable[[Floats], Floats]  # From encoded rows, with a line for each component.


def entries(result: ClusterComparison) -> dict[str, Any]:
    model = result.best.model
    product, measurements, items, counts = model.mixture.component, None, [], []
    columns = product.treatment.columns
    for part, fields, own in product.parts:
        names, parameters = [columns.names[columns.fields[j].source] for j in fields], model.parameters[:, own]
        if isinstance(part, Items):
            tables = np.hsplit(np.exp(part.log_probabilities(parameters)), part.bounds[1:-1])
            items += [{"column": name, "probabilities": table} for name, table in zip(names, tables, strict=True)]
        elif isinstance(part, NegativeBinomials):
            means, shapes = part.means_and_shapes(parameters)
            counts += [{"column": name, "means": means[:, j], "shape": shapes[j]} for j, name in enumerate(names)]
        else:
            scales = [_scale_entries(name, product.treatment.transform, j) for j, name in enumerate(names)]
            measurements = {"columns": scales, **_measurement_entries(part, parameters)}
    return {
        **clustering.shared_entries(result, list(map(_column_entries, columns.variables)), model.component_clusters),
        "weights": model.component_weights,
        "measurements": measurements,
        "categories": items,
        "counts": counts,
        "same_in_all": [
            {"column": columns.names[field.source], "part": _part_of(field)}
            for j, field in enumerate(columns.fields)
            if j not in product.treatment.fields
        ],
    }


def _part_of(field: Field) -> str:
    """Which heap a value is on, if any, is a category."""
    return "categories" if field.n_levels else "counts" if field.type == COUNT else "measurements"


def _column_entries(variable: TableVariable) -> dict[str, Any]:
    values = {"levels": list(map(plain_level, variable.levels))} if variable.levels else {"heaps": variable.heaps}
    return {"name": variable.name, "type": variable.type, **values}


def _scale_entries(name: str, transform: Transform, j: int) -> dict[str, Any]:
    box_cox = {"power": transform.powers[j], "shift": transform.shifts[j]}
    box_cox |= {"lower": transform.lows[j], "upper": transform.highs[j]}
    return {
        "column": name,
        "box_cox": None if transform.powers[j] == 1 else box_cox,
        "centre": transform.centres[j],
        "scale": transform.scales[j],
    }


def _measurement_entries(part: Part, parameters: Floats) -> dict[str, Any]:
    if isinstance(part, Measurements):
        return clustering.gaussian_entries(part.unflattened(parameters))
    if not isinstance(part, Factors):
        raise BicpickError(f"A model with {type(part).__name__} cannot be saved; give its columns another type.")
    (means, loadings, noise), tail = part.unpacked(parameters), parameters[0, -1]
    factors = {"form": "factors", "loadings": loadings, "noise_variances": noise}
    return {"means": means, **factors, "tail_df": 1 / tail if tail else None}


class SavedTableMixture(clustering.SavedMixture):
    _columns: TableColumns

    def __init__(self, document: Entry) -> None:
        super().__init__(document)
        model = document["model"]
        variables = tuple(map(_read_variable, model["columns"].items()))
        zeros = np.zeros(sum(len(variable.fields(0)) for variable in variables))
        self._columns = TableColumns(self.columns, zeros, zeros + 1, zeros, zeros, self._input_names, variables)
        self._weights = clustering.read_weights(model["weights"], len(self._clusters))
        # Each field that is still without parameters, by part and by its column's name.
        self._free: dict[str, dict[str, int]] = {"measurements": {}, "categories": {}, "counts": {}}
        for j, field in enumerate(self._columns.fields):
            self._free[_part_of(field)][self.columns[field.source]] = j
        self._parts = [
            *([] if model["measurements"].is_null else [self._read_measurements(model["measurements"])]),
            *map(self._read_category, model["categories"].items()),
            *map(self._read_count, model["counts"].items()),
        ]
        # A part that was lost from the file would otherwise pass for a column that moves no row.
        for entry in model["same_in_all"].items():
            self._field(entry, entry["part"].choice(dict(zip(self._free, self._free, strict=True))))
        if lost := [name for names in self._free.values() for name in names]:
            raise model.wrong(f"lacks the parameters of {quoted(lost)}")

    @property
    def categories(self) -> Mapping[str, Sequence[Level]]:
        return {variable.name: variable.levels for variable in self._columns.variables if variable.levels}

    def _log_joint(self, rows: Floats) -> Floats:
        return sum((part(rows) for part in self._parts), np.log(self._weights)[:, None] + np.zeros(len(rows)))

    def _field(self, entry: Entry, kind: str) -> int:
        entry["column"].choice(self._free[kind])
        return self._free[kind].pop(entry["column"].text())

    def _read_category(self, entry: Entry) -> LogDensity:
        field = self._field(entry, "categories")
        table = entry["probabilities"].array(len(self._weights), self._columns.n_levels[field], least=0)
        entry["probabilities"].require(np.allclose(table.sum(axis=1), 1), "shares that add up to 1 in each component")
        return partial(_of_category, field, table)

    def _read_count(self, entry: Entry) -> LogDensity:
        means, shape = entry["means"].array(len(self._weights), above=0), entry["shape"].number(above=0)
        return partial(_of_count, self._field(entry, "counts"), means[:, None], shape)

    def _read_measurements(self, entry: Entry) -> LogDensity:
        columns = entry["columns"].items(least=1)
        fields, k, d = [self._field(column, "measurements") for column in columns], len(self._weights), len(columns)
        transform = Transform(*np.array(list(map(_read_scale, columns))).T)
        if not entry["form"].choice({"full": False, "diagonal": False, "factors": True}):
            gaussians = clustering.read_gaussians(entry, self._weights, d)
            part = Measurements(clustering.component_for(gaussians))
            return partial(_of_measurements, fields, transform, part, gaussians.reshape(k, -1))
        sets = entry["loadings"].items(least=1)
        loadings = entry["loadings"].array(1 if len(sets) == 1 else k, len(sets[0].items()), d)
        factors = Factors(np.zeros(d), loadings.shape[1], is_shared=len(sets) == 1)
        means, noise = entry["means"].array(k, d), entry["noise_variances"].array(d, above=0)
        parameters = factors.packed(means, loadings, noise, clustering.read_tail(entry))
        return partial(_of_measurements, fields, transform, factors, parameters)


def _read_variable(entry: Entry) -> TableVariable:
    name, kind = entry["name"].text(), entry["type"].choice(dict(zip(TYPES, TYPES, strict=True)))
    if kind in (CONTINUOUS, COUNT):
        return TableVariable(name, kind, heaps=entry["heaps"].distinct(entry["heaps"].array(None).tolist()))
    levels = entry["levels"].levels()
    entry["levels"].require(len({isinstance(level, str) for level in levels}) == 1, "all text or all numbers")
    return TableVariable(name, kind, levels)


def _read_scale(entry: Entry) -> list[float]:
    """In the order of `Transform`'s fields."""
    curve, standard = entry["box_cox"], [entry["centre"].number(), entry["scale"].number(above=0)]
    if curve.is_null:
        return [1, 0, 1, 1, *standard]
    lower = curve["lower"].number(above=0)
    return [curve["power"].number(), curve["shift"].number(), lower, curve["upper"].number(least=lower), *standard]


def _of_measurements(fields: list[int], transform: Transform, part: Part, parameters: Floats, rows: Floats) -> Floats:
    return part.expect(parameters, part.read(transform.apply(rows[:, fields])[0]))[0]


def _of_category(field: int, probabilities: Floats, rows: Floats) -> Floats:
    values = rows[:, field]
    return np.where(np.isnan(values), 0, np.log(probabilities)[:, np.nan_to_num(values).astype(np.intp)])


def _of_count(field: int, means: Floats, shape: float, rows: Floats) -> Floats:
    """The terms of a negative binomial's log-probability that depend on its mean."""
    values = rows[:, field]
    return np.where(np.isnan(values), 0, -values * np.log1p(shape / means) - shape * np.log1p(means / shape))
