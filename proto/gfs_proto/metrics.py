"""Prometheus metrics. They are read from counters that exist anyway, and only when somebody asks."""

from collections.abc import Callable, Iterable, Iterator

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from gfs_proto.http import Page
from gfs_proto.rpc_method import CALLED, SERVED


def gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"gfs_{name}", meaning, value)


def counter(name: str, meaning: str, value: float) -> Metric:
    return CounterMetricFamily(f"gfs_{name}", meaning, value)


def gauges(name: str, meaning: str, labels: list[str], rows: Iterable[tuple[list[str], float]]) -> Metric:
    family = GaugeMetricFamily(f"gfs_{name}", meaning, labels=labels)
    for values, value in rows:
        family.add_metric(values, value)
    return family


def _calls() -> Iterator[Metric]:
    for side, tallies in ("made", CALLED), ("served", SERVED):
        times = SummaryMetricFamily(f"gfs_calls_{side}_seconds", f"Calls {side}.", labels=["method"])
        errors = CounterMetricFamily(
            f"gfs_calls_{side}_errors", f"Calls {side} that failed or were refused.", labels=["method"]
        )
        for method, tally in tallies.items():
            if tally.count:
                times.add_metric([method], tally.count, tally.seconds)
                errors.add_metric([method], tally.errors)
        yield from (times, errors)


class _Collector(Collector):
    def __init__(self, own: Callable[[], Iterable[Metric]]) -> None:
        self._own = own

    def collect(self) -> Iterable[Metric]:
        return [*self._own(), *_calls()]


def metrics_page(own: Callable[[], Iterable[Metric]]) -> Callable[[], Page]:
    """What `own` gives, and what every process has: its calls, CPU time, memory and open files."""
    registry = CollectorRegistry()
    registry.register(_Collector(own))
    ProcessCollector(registry=registry)
    return lambda: Page(CONTENT_TYPE_LATEST, generate_latest(registry))
