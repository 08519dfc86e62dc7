"""What a server tells Prometheus."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from functools import cache
from types import SimpleNamespace

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest, multiprocess

from nersys.serving.models import Result, Served

CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        seconds = Histogram(
            "nersys_request_seconds", "Time to answer /predict", ["status"], registry=registry, buckets=_SECONDS
        )
        entities = Counter("nersys_entities", "Entities or links found", ["type"], registry=registry)
        # No counter, since a link's score can be negative.
        scores = Gauge(
            "nersys_entities_score_sum", "Their scores", ["type"], registry=registry, multiprocess_mode="sum"
        )
        self.seconds = cache(seconds.labels)
        self._of_type = cache(lambda name: (entities.labels(name), scores.labels(name)))
        self._titles = Counter("nersys_titles", "Titles answered", registry=registry)
        self.refusals = Counter("nersys_model_refusals", "New models that were refused", registry=registry)
        self.queue = Gauge(
            "nersys_queue_requests", "Requests waiting or running", registry=registry, multiprocess_mode="livesum"
        )
        self.replicas = Gauge(
            "nersys_model_replicas",
            "Replicas that serve a model",
            ["id"],
            registry=registry,
            multiprocess_mode="livesum",
        )

    def add_model(self, model: Served) -> None:
        """Its types start at zero, so that one which is never found has a rate too."""
        self.replicas.labels(model.id).set(1)
        for name in model.labels if model.kind == "ner" else ["linked"]:
            self._of_type(name)

    def observe(self, model: Served, results: Sequence[Result]) -> None:
        by_type: dict[str, list[float]] = {}
        for name, score in model.scores(results):
            by_type.setdefault(name, []).append(score)
        self._titles.inc(len(results))
        for name, own in by_type.items():
            count, total = self._of_type(name)
            count.inc(len(own))
            total.inc(sum(own))

    def collect(self) -> list[Metric]:
        """Those of this process or, if it is one of several that share a folder for the purpose, of all of them."""
        shared = "PROMETHEUS_MULTIPROC_DIR" in os.environ
        return list((multiprocess.MultiProcessCollector(None) if shared else self._registry).collect())


def exposition(metrics: Iterable[Metric]) -> bytes:
    """The page for Prometheus. Where several replicas give a series, it is their sum."""
    families: dict[str, Metric] = {}
    totals: dict[tuple[str, str, tuple[tuple[str, str], ...]], float] = {}
    for metric in metrics:
        families.setdefault(metric.name, Metric(metric.name, metric.documentation, metric.type))
        for sample in metric.samples:
            if not sample.name.endswith("_created"):
                series = metric.name, sample.name, tuple(sample.labels.items())
                totals[series] = totals.get(series, 0) + sample.value
    for (family, name, labels), value in totals.items():
        families[family].add_sample(name, dict(labels), value)
    return generate_latest(SimpleNamespace(collect=families.values))
