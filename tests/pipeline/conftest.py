import os
from contextlib import ExitStack

import pytest

from driftline.pipeline.devbroker.jars import KafkaUnavailableError
from driftline.pipeline.devbroker.local import LocalBroker
from tests.support import unavailable


@pytest.fixture(scope="session")
def broker():
    """The address of a real Apache Kafka that tests share: DRIFTLINE_TEST_BROKER, or one started here."""
    with ExitStack() as stack:
        try:
            address = (
                os.environ.get("DRIFTLINE_TEST_BROKER")
                or stack.enter_context(LocalBroker()).bootstrap_servers
            )
        except KafkaUnavailableError as error:
            unavailable(str(error))
        yield address
