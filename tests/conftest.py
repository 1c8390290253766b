import logging
import os
import signal
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import unavailable

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell makes its background jobs ignore Ctrl-C, and some tests send one.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public data sets."""
    folder = os.environ.get("DRIFTLINE_DATA_DIR")
    if not folder or not Path(folder).is_dir():
        unavailable("the public data sets are absent: set DRIFTLINE_DATA_DIR")
    return Path(folder)


@pytest.fixture
def stream():
    """A stream name that no other test uses."""
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture(autouse=True)
def _restore_log_levels():
    """A command that runs in this process sets log levels, which would hide lines from later tests."""
    yield
    for name, logger in list(logging.root.manager.loggerDict.items()):
        if name.partition(".")[0] == "driftline" and isinstance(logger, logging.Logger):
            logger.setLevel(logging.NOTSET)
