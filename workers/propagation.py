"""Carrying a caller's trace through Bramka's own worker: to our activities, and on to a user's own."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from opentelemetry.trace import NoOpTracer
from temporalio.api.common.v1 import Payload
from temporalio.contrib.opentelemetry import TracingInterceptor, TracingWorkflowInboundInterceptor
from temporalio.converter import DefaultPayloadConverter
from temporalio.worker import WorkflowInboundInterceptor, WorkflowInterceptorClassInput


class Propagation(TracingInterceptor):
    """Temporal's interceptor without its spans, of which four for each step would bury ours."""

    def __init__(self) -> None:
        super().__init__(NoOpTracer())

    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> type["_Inbound"]:
        super().workflow_interceptor_class(input)
        return _Inbound


class _Inbound(TracingWorkflowInboundInterceptor):
    def __init__(self, next: WorkflowInboundInterceptor) -> None:
        super().__init__(next)
        self.payload_converter = _HEADERS


class _Headers(DefaultPayloadConverter):
    """A trace header that cannot be read, on a start or a signal, would otherwise stall the run."""

    def from_payloads(self, payloads: Sequence[Payload], type_hints: list[type] | None = None) -> list[Any]:
        with suppress(Exception):
            return super().from_payloads(payloads, [dict[str, str]])
        return [{}]


_HEADERS = _Headers()
