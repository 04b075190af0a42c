"""Driftprint: behavioral drift detection for LLM agents, from OpenTelemetry traces."""
