from itertools import count

import pytest

from pinn_runner import api


@pytest.fixture
def run(tmp_path):
    """Runs overrides in a new output directory, without figures."""
    numbers = count()
    return lambda *overrides: api.run("figures=false", *overrides, folder=tmp_path / f"run{next(numbers)}")
