"""The Prometheus metrics of ingestion. Counters are incremented only after a commit."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)  # seconds


class IngestMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self._orders = Counter("cobuy_orders", "Order events, by outcome.", ["outcome"], registry=registry)
        self.edge_updates = Counter("cobuy_edge_updates", "Pairs added to or taken from the graph.", registry=registry)
        self.commit_time = Histogram(
            "cobuy_commit_seconds", "Time to commit a batch.", buckets=LATENCY_BUCKETS, registry=registry
        )
        self._lag = Gauge("cobuy_consumer_lag", "Records not yet read.", ["topic", "partition"], registry=registry)
        self.recovery_ratio = Gauge(
            "cobuy_recovery_ratio", "Share of the changelog that is restored.", registry=registry
        )
        self.state_size = Gauge("cobuy_state_bytes", "Size of RocksDB.", registry=registry)
        self.backlog_size = Gauge("cobuy_unfolded_bytes", "Journal not yet folded into blocks.", registry=registry)
        self._lag_partitions: set[tuple[str, int]] = set()
        self.count_orders()  # exports each outcome from the start

    def set_lags(self, lags: dict[tuple[str, int], int]) -> None:
        """Set the lag of each assigned (topic, partition), and remove the gauges of all others."""
        for partition in self._lag_partitions - lags.keys():
            self._lag.remove(*partition)
        for partition, lag in lags.items():
            self._lag.labels(*partition).set(lag)
        self._lag_partitions = set(lags)

    def count_orders(self, *, applied: int = 0, unchanged: int = 0, forwarded: int = 0, rejected: int = 0) -> None:
        counts = {"applied": applied, "unchanged": unchanged, "forwarded": forwarded, "rejected": rejected}
        for outcome, count in counts.items():
            self._orders.labels(outcome).inc(count)
