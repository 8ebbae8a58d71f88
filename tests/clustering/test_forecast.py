import itertools
import re
from functools import partial

import numpy as np
import pytest

from bicpick import select_clusters, select_kmeans, select_mixture
from bicpick.runtime import forecast


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    return random.normal(size=(360, 2)) + 12 * np.array(divmod(np.arange(360) % 12, 4)).T


def test_an_estimate_is_repeated_only_once_it_has_doubled(monkeypatch, caplog):
    monkeypatch.setattr(forecast, "now", lambda: 0.0)
    estimates = forecast.Forecast("Ask for less.")
    for seconds in (5, 80, 120, 200, 600):
        estimates.expect(seconds, "It is slow.")
    assert caplog.messages == [
        f"It is slow. The search will take roughly {n} more minutes. Ask for less." for n in (2, 10)
    ]


@pytest.mark.parametrize(
    "select", [select_clusters, *(partial(select, families="EEE,VVV") for select in (select_kmeans, select_mixture))]
)
def test_only_a_slow_search_says_how_long_it_will_take_and_how_to_narrow_it(monkeypatch, caplog, rows, select):
    monkeypatch.setattr(forecast, "now", lambda: 0.0)
    quick = select(rows)
    assert not caplog.messages
    monkeypatch.setattr(forecast, "now", itertools.count(0.0, 20.0).__next__)
    assert select(rows).to_dict() == quick.to_dict()
    assert re.search(r"will take roughly .*minute.*--(clusters|components)", caplog.messages[0])
