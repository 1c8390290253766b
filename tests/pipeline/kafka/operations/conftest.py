import pytest

pytest.register_assert_rewrite(*(f"tests.pipeline.kafka.operations.{name}" for name in ("actions", "stream")))
