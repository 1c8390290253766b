import gc
import logging
import os
import signal
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from hypothesis import settings

from driftline.pipeline.devbroker.jars import KafkaUnavailableError
from driftline.pipeline.devbroker.local import LocalBroker
from tests.support import unavailable

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell makes its background jobs ignore Ctrl-C, and some tests send one.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

# Each collection walks all of numba's objects, which slows compiling and Hypothesis.
gc.set_threshold(200_000)

# The longest files start first, so that no worker is left with one at the end.
LONGEST = (
    "cli/test_your_records.py",  # may have to build a schema registry
    "kafka/test_faults.py",
    "cli/test_walkthrough.py",
    "base/test_every_learner.py",
    "kafka/test_service.py",
    "history/test_rewind.py",
    "kafka/test_restore.py",
    "deploy/test_stack.py",
    "core/test_properties.py",
)
# The workers keep the cores busy, so more of the broker's threads would only take turns.
FEW_THREADS = {"num.network.threads": 1, "num.io.threads": 3, "group.coordinator.threads": 1}


def pytest_configure(config):
    """Parallel workers share one broker, which they find as they would find the user's."""
    if config.getoption("numprocesses", None) and not os.environ.get("DRIFTLINE_TEST_BROKER"):
        stack = ExitStack()
        config.add_cleanup(stack.close)
        with suppress(KafkaUnavailableError):  # each test that needs a broker reports it
            broker = stack.enter_context(LocalBroker(properties=FEW_THREADS))
            os.environ["DRIFTLINE_TEST_BROKER"] = broker.bootstrap_servers


def pytest_collection_modifyitems(items):
    """Tests on Kafka mostly wait and the others compute, so their files take turns to keep the cores busy."""
    files = {}
    for item in items:
        files.setdefault(item.path, []).append(item)
    on_kafka = [path for path, tests in files.items() if any("broker" in test.fixturenames for test in tests)]
    others = [path for path in files if path not in on_kafka]
    place = {path: 0.65 * number / len(on_kafka) for number, path in enumerate(on_kafka)}
    place |= {path: number / len(others) for number, path in enumerate(others)}
    place |= {path: -1 for path in files if path.as_posix().endswith(LONGEST)}
    items.sort(key=lambda item: place[item.path])
    gc.freeze()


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
