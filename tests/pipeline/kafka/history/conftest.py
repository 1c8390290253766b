import pytest

from tests.pipeline.kafka.history.streams import Stream


@pytest.fixture
def streams(broker, tmp_path):
    """Makes as many streams as a test needs."""
    made = []

    def make(partitions=1, format="json"):
        made.append(stream := Stream(broker, tmp_path, format))
        stream.separate_models = partitions > 1
        for role in ("features", "labels"):
            stream.create(role, partitions)
        return stream

    yield make
    for stream in made:
        stream.cleanup.close()
