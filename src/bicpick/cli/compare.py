"""`bicpick compare`."""

import math
import re

from bicpick.cli.command import CriterionName, FileRun
from bicpick.core.comparison import Comparison
from bicpick.core.errors import BicpickError
from bicpick.core.fit import Fit
from bicpick.core.notes import Note, quoted, shortened

REQUIRED = ("name", "log_likelihood", "n_params", "n_obs")
# Headings are matched on their letters alone, and R's and statsmodels' names serve too.
_ROLES = {role.replace("_", ""): role for role in (*REQUIRED, "prior")}
_OTHER_HEADINGS = {"model": "name", "loglik": "log_likelihood", "llf": "log_likelihood", "npar": "n_params"}


def compare(run: FileRun, criterion: CriterionName = "bic") -> Comparison:
    """Which of my fitted models?

    FILE has one row per model, and the columns name, log_likelihood, n_params, n_obs and, optionally, prior.
    A model with no finite log-likelihood is listed as failed.
    """
    table = run.table
    columns = _columns_by_role(list(table.frame.columns))
    names = table.text(columns["name"])
    numbers = {role: _numbers(run, column) for role, column in columns.items() if role != "name"}
    rows = [dict(zip(numbers, values, strict=True)) for values in zip(*numbers.values(), strict=True)]
    defaults = {"n_params": 0, "n_obs": next(filter(math.isfinite, numbers["n_obs"]), 1), "prior": 0}
    used = [place for place, name in enumerate(names) if name or not all(map(math.isnan, rows[place].values()))]
    for cells in rows:
        if not math.isfinite(cells["log_likelihood"]):  # A fit that failed may have reported nothing at all.
            cells |= {role: value for role, value in defaults.items() if math.isnan(cells.get(role, 0))}
    fits = [_fit(names[place], rows[place], place + 1) for place in used]
    prior = [rows[place]["prior"] for place in used] if "prior" in columns else None
    unused = [name for name in table.frame.columns if name not in columns.values()]
    notes = [Note("columns_dropped", f"Not used: {quoted(unused)}.")] if unused else []
    return Comparison(fits, criterion=criterion, prior=prior, notes=notes)


def _columns_by_role(headings: list[str]) -> dict[str, str]:
    columns: dict[str, str] = {}
    for roles in (_ROLES, _OTHER_HEADINGS):
        for heading in headings:
            if role := roles.get(re.sub(r"[\s_.-]", "", heading.casefold())):
                columns.setdefault(role, heading)
    if missing := [role for role in REQUIRED if role not in columns]:
        raise BicpickError(
            f"The table lacks {quoted(missing)}: its columns are {quoted(headings)}. "
            f"It needs {quoted(REQUIRED)}, and may have 'prior'."
        )
    return columns


def _numbers(run: FileRun, name: str) -> list[float]:
    from bicpick.data.files.numbers import spelling_of
    from bicpick.data.frames import is_number_column, refuse_stray_words

    column = run.table.frame[name]
    if is_number_column(column):
        return [float(value) for value in column]
    cells = run.table.text(name)
    place = next((place for place, cell in enumerate(cells) if spelling_of(cell).is_word), None)
    if place is None:
        refuse_stray_words(column)
        raise BicpickError(f"Column '{name}' was read as labels. Spell its numbers alike, or pass --numbers {name}.")
    raise BicpickError(
        f"Column '{name}' must hold numbers, but has '{shortened(cells[place])}' in row {place + 1}. "
        f"Correct it, or pass --missing '{shortened(cells[place])}' if it marks a fit that failed."
    )


def _fit(name: str, cells: dict[str, float], row: int) -> Fit:
    empty = [role for role, value in cells.items() if math.isnan(value) and role != "log_likelihood"]
    if empty or not name:
        raise BicpickError(f"The model in row {row} has no {(empty or ['name'])[0]}; fill it in.")
    try:
        return Fit(cells["log_likelihood"], cells["n_params"], cells["n_obs"], name=name)  # type: ignore[arg-type]
    except BicpickError as error:
        raise BicpickError(f"Model '{name}' in row {row}: {error}") from error
