"""Prometheus metrics. No label contains a user name."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from aqml.errors import ServerError, ServerUnavailableError
from aqml.rpc.addresses import split_address
from aqml_server.service.context import ServiceContext


class _ServiceCollector:
    def __init__(self, context: ServiceContext) -> None:
        self._context = context

    def collect(self) -> Iterator[Metric]:
        queue, broker = self._context.queue, self._context.broker
        runs = list(queue.runs.values())
        states = dict.fromkeys(("queued", "running"), 0) | Counter(run.row.state for run in runs)
        yield _build_labelled_metric(GaugeMetricFamily, "aqml_jobs", "Unfinished jobs.", "state", states)
        yield _build_labelled_metric(
            CounterMetricFamily, "aqml_jobs_ended", "Jobs that have ended.", "state", queue.ended_counts
        )
        yield CounterMetricFamily("aqml_trials", "Finished trials.", queue.trials_done)
        yield GaugeMetricFamily("aqml_worker_slots", "CPUs that jobs share.", queue.cpu_count)
        leased_count = sum(run.lease for run in queue.searches.values())
        yield GaugeMetricFamily("aqml_workers_leased", "CPUs that jobs hold.", leased_count)
        leases = broker.workers.leases
        memory = {"capacity": leases.capacity, "leased": leases.count_leased_bytes()}
        yield _build_labelled_metric(
            GaugeMetricFamily, "aqml_task_memory_bytes", "For worker processes.", "kind", memory
        )
        tasks = {"running": len(leases.active), "waiting": len(leases.waiting)}
        yield _build_labelled_metric(
            GaugeMetricFamily, "aqml_tasks", "Validation and device tasks.", "state", tasks
        )
        yield _build_labelled_metric(
            CounterMetricFamily, "aqml_device_circuits", "Circuits run.", "device", broker.circuits_run
        )
        if ibm := broker.ibm:
            work = {
                "waiting": len(ibm.queued_payloads),
                "pending": ibm.pending_job_count,
                "sessions": ibm.sessions.session_count,
            }
            yield _build_labelled_metric(
                GaugeMetricFamily, "aqml_ibm_work", "Work for IBM that has not ended.", "state", work
            )
        with contextlib.suppress(ServerUnavailableError):
            lab, _ = broker.ledger.get_balances()
            amounts = {kind: getattr(lab, kind) for kind in ("allowance", "settled", "reserved")}
            yield _build_labelled_metric(
                GaugeMetricFamily, "aqml_budget_qpu_seconds", "The lab's, in this period.", "kind", amounts
            )


def _build_labelled_metric(
    family_class: Any, name: str, description: str, label: str, values: Mapping[Any, float]
) -> Metric:
    family = family_class(name, description, labels=[label])
    for key, value in list(values.items()):
        family.add_metric([key], value)
    return family


def serve_metrics(address: str, context: ServiceContext) -> None:
    registry = prometheus_client.CollectorRegistry()
    registry.register(_ServiceCollector(context))
    prometheus_client.ProcessCollector(registry=registry)
    host, port = split_address(address)
    try:
        prometheus_client.start_http_server(port, host, registry)
    except OSError as error:
        raise ServerError(f"Cannot serve metrics on {address}: {error.strerror}.") from error
