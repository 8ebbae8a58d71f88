"""Columns and terms that add nothing, and subsets that are one model under several names."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress, pairwise

import numpy as np

from bicpick.core.errors import BicpickError
from bicpick.core.notes import Note, listed, quoted
from bicpick.regression.design.encoding import Encoding
from bicpick.regression.design.matrix import triangular
from bicpick.regression.gram_schmidt import ALIASED, least_squares
from bicpick.regression.model_space import Floats, Integers, Masks, Space, open_space
from bicpick.runtime.workers import random_stream

_MOST_DEPENDENT_TERMS, _MOST_DEPENDENT_MODELS = 22, 2**17


@dataclass(frozen=True, eq=False)
class TermLayout:
    """The design as the search sees it: its `forced` and `free` terms, and their `columns` in that order."""

    forced: tuple[int, ...]
    free: tuple[int, ...]
    columns: Integers
    space: Space
    notes: tuple[Note, ...]

    def terms_of(self, mask: Masks) -> list[int]:
        return sorted([*self.forced, *(self.free[place] for place in np.flatnonzero(mask))])


def column_scales(spreads: Floats, lengths: Floats) -> Floats:
    """Units in which what is shorter than `ALIASED` is negligible beside a column's spread, or is rounding."""
    scales = np.maximum(spreads, 1e-6 * lengths)
    return np.where(scales > 0, scales, 1.0)


def _lengths(factor: Floats) -> Floats:
    """Of the columns, even where their squares are past the range of a float."""
    with np.errstate(over="ignore"):
        lengths = np.sqrt(np.einsum("ij,ij->j", factor, factor))
    is_extreme = ~((lengths > 1e-100) & (lengths < 1e100))
    lengths[is_extreme] = np.hypot.reduce(factor[:, is_extreme], initial=0.0)
    return lengths


def scaled_columns(factor: Floats, intercept: bool) -> tuple[Floats, Floats]:
    """The columns of a triangular factor as scaled rows, and the scales."""
    spreads = _lengths(factor[int(intercept) :])
    scales = column_scales(spreads, np.hypot(spreads, factor[0]) if intercept else spreads)
    scales[: int(intercept)] = abs(factor[0, 0])
    return np.divide(factor.T, scales[:, None], order="C"), scales


def check_units(factor: Floats, labels: Sequence[str]) -> None:
    """Past these sizes the variance of a coefficient can leave the range of a float."""
    for label, length in zip(labels, _lengths(factor).tolist(), strict=True):
        if not (length == 0 or 1e-70 < abs(length) < 1e70):
            raise BicpickError(f"The values of '{label}' are too large or too small to work with; change their units.")


def term_layout(encoding: Encoding, factor: Floats, forced: Sequence[int]) -> TermLayout:
    """Leave out the columns that add nothing to any model, and mark the models that repeat others."""
    vectors = scaled_columns(factor, encoding.intercept)[0][:-1]
    kept_base, basis = independent(vectors, encoding.columns_with_intercept(forced), vectors[:0])
    rest = vectors - np.dot(vectors @ basis.T, basis)
    kept: dict[int, list[int]] = {}
    spans: dict[int, Floats] = {}
    lengths, starts = np.sqrt(np.einsum("ij,ij->i", rest, rest)), encoding.starts.tolist()
    directions = rest / np.maximum(lengths, ALIASED)[:, None]
    for term in sorted(set(range(len(encoding.terms))) - set(forced)):
        margins = [column for margin in encoding.margins[term] for column in kept.get(margin, [])]
        own = range(starts[term], starts[term + 1])
        if len(own) == 1 and not margins:
            found = [own.start] if lengths[own.start] > ALIASED else [], directions[own.start : own.stop]
        else:
            found = independent(rest, own, independent(rest, margins, rest[:0])[1])
        if found[0]:
            kept[term], spans[term] = found
    usable = {*kept_base, *(column for columns in kept.values() for column in columns)}
    idle = [label for column, label in enumerate(encoding.column_labels) if column not in usable]
    needed = {margin for term in kept for margin in encoding.margins[term]}
    main_effects = {term: spans[term] for term in kept if len(encoding.terms[term]) == 1}
    duplicates = _duplicates(main_effects, lambda term: rest[kept[term]], needed)

    # Wide terms go first, where enumeration meets them least often.
    free = sorted(kept.keys() - duplicates.keys(), key=lambda term: (len(encoding.terms[term]), -len(kept[term]), term))
    places = {term: place for place, term in enumerate(free)}
    needs = [[places[margin] for margin in encoding.margins[term] if margin in places] for term in free]
    columns = np.array([*kept_base, *(column for term in free for column in kept[term])], dtype=np.int64)
    space = open_space(len(kept_base), [len(kept[term]) for term in free], needs)
    space, dependence_notes = _without_repeats(space, vectors[columns], [encoding.labels[term] for term in free])
    notes = (*_dropped_notes(idle, duplicates, encoding.labels), *dependence_notes)
    return TermLayout(tuple(forced), tuple(free), columns, space, notes)


def independent(vectors: Floats, columns: Sequence[int], known: Floats) -> tuple[list[int], Floats]:
    """Those of `columns` that add to the orthonormal rows `known` and to each other, and the extended basis."""
    basis, rank, kept = np.vstack([known, vectors[list(columns)]]), len(known), []
    for column in columns:
        vector = vectors[column]
        for _ in range(2 if rank else 0):
            vector = vector - (basis[:rank] @ vector) @ basis[:rank]
        if (length := np.sqrt(vector @ vector)) > ALIASED:
            basis[rank], rank = vector / length, rank + 1
            kept.append(column)
    return kept, basis[:rank]


def _duplicates(bases: dict[int, Floats], columns_of: Callable[[int], Floats], needed: set[int]) -> dict[int, int]:
    """Terms with the same span as another that stays, each with that other."""
    if not bases:
        return {}
    stacked, firsts = np.concatenate(list(bases.values())), np.cumsum([0, *map(len, bases.values())])[:-1]
    marks = np.sqrt(np.add.reduceat((stacked @ random_stream(0).normal(size=stacked.shape[1])) ** 2, firsts))
    order = np.argsort(marks, kind="stable")
    terms, ends = np.array(list(bases))[order].tolist(), np.flatnonzero(np.diff(marks[order]) > 1e-5) + 1
    duplicates = {}
    for alike in (terms[first:end] for first, end in pairwise([0, *ends.tolist(), len(terms)]) if end > first + 1):
        spans = {term: (columns_of(term), bases[term]) for term in alike}
        staying: list[int] = []
        for term in sorted(alike, key=lambda term: (term not in needed, term)):
            original = next((other for other in staying if _same_span(spans[term], spans[other])), None)
            if original is None or term in needed:
                staying.append(term)
            else:
                duplicates[term] = original
    return dict(sorted(duplicates.items()))


def _same_span(one: tuple[Floats, Floats], other: tuple[Floats, Floats]) -> bool:
    """Each is columns and their basis. Either way round will do, since one may have lost digits to a large offset."""
    pairs = ((one[0], other[1]), (other[0], one[1]))
    return len(one[0]) == len(other[0]) and any(
        np.linalg.norm(columns - (columns @ basis.T) @ basis) < ALIASED for columns, basis in pairs
    )


def _dropped_notes(idle: list[str], duplicates: dict[int, int], labels: list[str]) -> list[Note]:
    notes = []
    if idle:
        why = "constant, or a combination of the columns that must accompany it"
        notes.append(Note("aliased", f"Left out and not counted: {quoted(idle)} (aliased: {why})."))
    if duplicates:
        pairs = listed(f"'{labels[term]}' (same as '{labels[original]}')" for term, original in duplicates.items())
        message = f"Left out as aliased: {pairs}. The data cannot tell such terms apart; the one kept stands for both."
        notes.append(Note("aliased", message))
    return notes


def _without_repeats(space: Space, vectors: Floats, labels: list[str]) -> tuple[Space, list[Note]]:
    """Where terms are linearly dependent, allow only the shortest name of each span."""
    is_wide = len(vectors) > vectors.shape[1]
    involved = np.ones(space.n_terms, dtype=bool) if is_wide else _dependent_terms(space, vectors)
    if not involved.any():
        return space, []
    redundant = involved if is_wide else _redundant_terms(space, vectors, involved)
    names, sharing = (quoted(compress(labels, terms)) for terms in (redundant, involved))
    overlap = Note(
        "aliased",
        f"The terms {sharing} overlap in part, as when they lack the same rows. Parameters are counted by rank.",
    )
    while ((wider := space.with_needs(involved | ~space.without_orphans(~involved))) != involved).any():
        involved = wider
    terms = np.flatnonzero(involved)
    part = space.part(terms) if len(terms) <= _MOST_DEPENDENT_TERMS else None
    if part is None or (n_models := part.model_count.n_models or 0) > _MOST_DEPENDENT_MODELS:
        message = (
            f"The terms {names} are linearly dependent (aliased). Parameters are counted by rank, but there are too "
            "many such terms to give equivalent subsets one model's weight. Remove the redundant ones."
        )
        return space, [] if is_wide else [Note("aliased", message, doubt=True) if names else overlap]
    masks = part.every_model(n_models)
    bits, distinct = np.zeros(space.n_terms, dtype=np.int64), np.zeros(2 ** len(terms), dtype=bool)
    bits[terms] = 2 ** np.arange(len(terms))
    places = masks @ bits[terms]
    preferred = np.lexsort((places, masks @ part.widths, masks.sum(axis=1)))
    spans = _span_numbers(vectors[space.columns(involved)], part.columns(masks[preferred]))
    names_of_spans = places[preferred[np.unique(spans, return_index=True)[1]]]
    distinct[names_of_spans] = True
    exchanges = (_exchanges(places[preferred], names_of_spans[spans], bits[terms])[:, None] & bits) > 0
    message = (
        f"The terms {names} are linearly dependent (aliased). Parameters are counted by rank, and subsets that are "
        "the same model count once, under the fewest and earliest terms. Their inclusion depends on that choice; "
        "remove the redundant ones."
    )
    notes = [] if is_wide else [Note("aliased", message, doubt=True) if names else overlap]
    return Space(space.rules._replace(bits=bits, distinct=distinct), exchanges), notes


def _exchanges(places: Integers, shortest: Integers, bits: Integers) -> Integers:
    """Where two subsets differ in one bit and their `shortest` names in several, those several."""
    names = np.full(2 * bits[-1], -1)
    names[places] = shortest
    by_bit = (np.unique((shortest ^ names[places | bit])[names[places | bit] >= 0]) for bit in bits)
    differences = np.unique(np.concatenate(list(by_bit)))
    return differences[differences & (differences - 1) > 0]


def _dependent_terms(space: Space, vectors: Floats) -> Masks:
    if not space.n_terms or np.abs(triangular(vectors.T).diagonal()).min() > ALIASED:
        return np.zeros(space.n_terms, dtype=bool)
    kept = independent(vectors, range(len(vectors)), vectors[:0])[0]
    involved = np.ones(len(vectors))
    weights = np.linalg.lstsq(vectors[kept].T, np.delete(vectors, kept, axis=0).T, rcond=0)[0]
    involved[kept] = (np.abs(weights) > 10 * ALIASED).any(axis=1)
    return space.by_term(involved) > 0


def _redundant_terms(space: Space, vectors: Floats, involved: Masks) -> Masks:
    """Those that add nothing to all the others. Without one, no two subsets have the same span."""
    chosen = space.columns(involved)
    _, sizes, directions = np.linalg.svd(vectors[chosen].T)
    relations = np.zeros((len(vectors), int(chosen.sum() - (sizes > ALIASED).sum())))
    relations[chosen] = directions[len(directions) - relations.shape[1] :].T
    blocks = np.split(relations, space.rules.starts[:-1])[1:]
    # If the relations are too faint to be found this way, every term stays under suspicion.
    is_spanned = (not block.size or np.linalg.matrix_rank(block, ALIASED) == len(block) for block in blocks)
    return involved & np.fromiter(is_spanned, bool)


def _span_numbers(vectors: Floats, chosen: Masks) -> Integers:
    """Equal for subsets with one span, which are those that fit two random responses equally well."""
    small = triangular(vectors.T).T
    numbers = np.zeros(len(chosen), dtype=np.int64)
    for probe in random_stream(0).normal(size=(2, small.shape[1])):
        columns = np.ascontiguousarray(np.vstack([small, probe]))
        batches = np.array_split(chosen, len(chosen) // 1024 + 1)
        residuals = np.concatenate([least_squares(columns, batch)[0] for batch in batches])
        order = np.lexsort((residuals, numbers))
        is_new = (np.diff(numbers[order]) != 0) | (np.diff(residuals[order]) > 10 * ALIASED)
        numbers[order] = np.concatenate([[0], np.cumsum(is_new)])
    return numbers
