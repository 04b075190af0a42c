"""Telemetry input: OTLP over gRPC and HTTP, and trace files."""
