"""A replica's metrics."""

import time
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from driftline.pipeline.scoring.scorer import Models

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0)


class ScoreMetrics:
    def __init__(self, stream: str) -> None:
        self._stream, self._registry = stream, CollectorRegistry()
        ProcessCollector(registry=self._registry)

        def metric(kind: type, name: str, help: str, *labels: str, **more: object) -> Any:
            return kind(f"driftline_score_{name}", help, ["stream", *labels], registry=self._registry, **more)

        self._requests = metric(Counter, "requests", "Requests to /predict, by status.", "code")
        self._duration = metric(
            Histogram, "request_duration_seconds", "From a request's headers to its answer.", buckets=_SECONDS
        ).labels(stream)
        self._age = metric(Gauge, "model_age_seconds", "Since the oldest model in use was written.")
        self._version = metric(Gauge, "model_version", "The labels that the models in use have learned.")
        self._failing = metric(Gauge, "refresh_failing", "1 if the last look for a newer model failed.")
        self._by_code = {
            code: self._requests.labels(stream, code) for code in (200, 400, 401, 408, 413, 500, 503)
        }

    def count(self, code: int, seconds: float) -> None:
        self._by_code[code].inc()
        self._duration.observe(seconds)

    def age(self, models: Models) -> float:
        return max(time.time() - min(model.written_at for model in models.by_partition.values()), 0.0)

    def exposition(self, models: Models | None, is_failing: bool) -> bytes:
        self._failing.labels(self._stream).set(is_failing)
        if models is None:  # any that it had were discarded
            self._age.clear()
            self._version.clear()
        else:
            self._age.labels(self._stream).set(self.age(models))
            self._version.labels(self._stream).set(
                sum(one.learner.version for one in models.by_partition.values())
            )
        return generate_latest(self._registry)
