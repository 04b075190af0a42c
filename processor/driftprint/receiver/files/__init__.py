"""Reads telemetry files from the Collector, trace backends, SDKs and coding agents as a stream of OTLP requests."""
