import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def d(simulated):
    return simulated


@pytest.fixture
def t8():
    return pd.DataFrame({"x": np.arange(1.0, 9), "y": [1.1, 1.9, 3.2, 3.8, 5.3, 5.9, 7.1, 7.7]})
