import os
from pathlib import Path

import pytest


@pytest.fixture
def mlperf():
    """The folder of MLPerf Tiny's reference models."""
    folder = Path(os.environ.get("FLATLITE_TEST_DATA", "absent"), "mlperf-tiny")
    if not folder.is_dir():
        pytest.skip("FLATLITE_TEST_DATA does not hold mlperf-tiny")
    return folder
