import numpy as np
import pytest

from bicpick import select_kmeans

pytestmark = pytest.mark.filterwarnings("ignore::bicpick.BicpickWarning")


@pytest.mark.parametrize(("code", "times"), [(-999, 10), (9999, 2), (-50, 400)])
def test_a_repeated_value_that_stands_apart_is_no_recording_step(code, times):
    random = np.random.default_rng(0)
    groups = random.normal(size=(300, 2)) + np.repeat([[0, 0], [9, 0], [0, 9]], 100, axis=0)
    rows = np.vstack([groups, np.column_stack([np.full(times, code), random.normal(size=times)])])
    assert sorted(select_kmeans(rows).best.model.sizes) == sorted([times, 100, 100, 100])


@pytest.mark.parametrize("heap", [0, 2.5, -999])
def test_a_heap_on_one_value_is_named(heap):
    rows = np.random.default_rng(0).normal(2.5, size=(300, 2))
    assert "heaped_values" not in {note.code for note in select_kmeans(rows.round(1), 1).notes}
    rows[:90, 1] = heap
    notes = {note.code: note for note in select_kmeans(rows, range(1, 4)).notes}
    assert notes["heaped_values"].doubt
    assert notes["heaped_values"].message.startswith(f"'x2' is {heap} in 30% of the rows.")


def test_copied_rows_are_doubted_and_coarse_ones_are_not():
    def is_doubted(rows):
        return any(note.code == "repeated_rows" and note.doubt for note in select_kmeans(rows, 1).notes)

    random = np.random.default_rng(0)
    rows = random.normal(size=(100, 3))
    assert is_doubted(np.repeat(rows.round(1), 4, axis=0))
    assert is_doubted(random.choice(rows, 1000))
    assert not is_doubted(random.normal(size=(5000, 2)).round())
    assert not is_doubted(random.integers(5, size=(2000, 3)))


def test_partly_copied_rows_are_flagged_but_rounded_ones_are_not():
    rows = np.random.default_rng(0).normal(size=(400, 2))
    for table, is_flagged in ((np.vstack([rows, rows[:200]]), True), (rows.round(1), False), (rows.round(), False)):
        assert any(note.code == "repeated_rows" for note in select_kmeans(table, 1).notes) == is_flagged


def test_a_ceiling_on_a_short_scale_is_named():
    scores = np.random.default_rng(0).normal(10, 3, size=(600, 1)).round().clip(1, 12)
    notes = {note.code: note for note in select_kmeans(scores, 1).notes}
    assert notes["heaped_values"].message.startswith("'x1' is 12 in")
