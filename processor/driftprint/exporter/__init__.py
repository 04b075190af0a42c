"""Output: evaluation events, Prometheus metrics and the OTLP client."""
