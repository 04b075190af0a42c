"""The OTLP signals and their HTTP and gRPC endpoints."""

from enum import StrEnum

OWN_SCOPE = b"driftprint"
"""The instrumentation scope of Driftprint's own events, which are ignored if a Collector routes them back."""


class Signal(StrEnum):
    TRACES = "traces"
    LOGS = "logs"
    METRICS = "metrics"

    @property
    def http_path(self) -> str:
        return f"/v1/{self}"

    @property
    def proto_package(self) -> str:
        """The package name in opentelemetry-proto."""
        return "trace" if self is Signal.TRACES else self.value

    @property
    def grpc_service(self) -> str:
        return f"opentelemetry.proto.collector.{self.proto_package}.v1.{self.proto_package.title()}Service"

    @property
    def grpc_method(self) -> str:
        return f"/{self.grpc_service}/Export"
