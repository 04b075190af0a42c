"""Prometheus metrics for each agent and for the service itself."""
