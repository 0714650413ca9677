"""The Prometheus metrics of services."""

from __future__ import annotations

from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from rota_protocol.messages.services import InstanceInfo, InstanceState, ServiceInfo

# Prometheus gives every series a label `instance` of its own.
_LABELS = ["service", "number"]
_GAUGES = {
    "uptime": ("rota_service_uptime_seconds", "How long the instance has been running."),
    "memory": ("rota_service_memory_bytes", "Resident memory of the instance's processes."),
    "last_exit_code": ("rota_service_last_exit_code", "How the instance last ended; negative for a signal."),
}


def of_services(services: list[ServiceInfo]) -> Iterator[Metric]:
    wanted = GaugeMetricFamily("rota_service_wanted", "Instances that there should be.", labels=["service"])
    states = GaugeMetricFamily(
        "rota_service_state", "1 for the instance's state.", labels=[*_LABELS, "state"]
    )
    restarts = CounterMetricFamily("rota_service_restarts", "Deaths and failed probes.", labels=_LABELS)
    gauges = {field: GaugeMetricFamily(name, text, labels=_LABELS) for field, (name, text) in _GAUGES.items()}
    for service in services:
        wanted.add_metric([service.name], service.count)
        for instance in _one_of_each_number(service):
            labels = [service.name, str(instance.number)]
            for state in InstanceState:
                states.add_metric([*labels, state], state is instance.state)
            restarts.add_metric(labels, instance.restarts)
            for field, gauge in gauges.items():
                if (value := getattr(instance, field)) is not None:
                    gauge.add_metric(labels, value)
    yield from (wanted, states, restarts, *gauges.values())


def _one_of_each_number(service: ServiceInfo) -> list[InstanceInfo]:
    """During a rolling restart, the one that serves."""
    serving_last = sorted(service.instances, key=lambda instance: instance.state is InstanceState.RUNNING)
    return list({instance.number: instance for instance in serving_last}.values())
