"""Adapters from other JSON formats to OTLP, one module per format."""
