"""Prometheus metrics of the serve role."""

from typing import Literal, get_args

from prometheus_client import CollectorRegistry, Counter, Histogram

from index.schema import Method
from streams.ingest.metrics import LATENCY_BUCKETS

Interface = Literal["http", "kafka"]
_LOOKUP_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.25, 1)


class ServingMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        durations = Histogram(
            "cobuy_lookup_seconds",
            "Time to compute a reply.",
            ["interface"],
            buckets=_LOOKUP_BUCKETS,
            registry=registry,
        )
        counts = Counter("cobuy_lookups", "Lookups, by ranking method.", ["method"], registry=registry)
        self._durations = {interface: durations.labels(interface) for interface in get_args(Interface)}
        self._counts = {method: counts.labels(method) for method in get_args(Method)}
        self.freshness = Histogram(
            "cobuy_freshness_seconds",
            "From the commit of an order or an item update until lookups reflect it.",
            buckets=LATENCY_BUCKETS,
            registry=registry,
        )

    def record_lookup(self, interface: Interface, method: Method, seconds: float) -> None:
        self._durations[interface].observe(seconds)
        self._counts[method].inc()
