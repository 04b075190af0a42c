"""Adapters for coding agents, whose telemetry needs restructuring that a declarative convention cannot express."""
