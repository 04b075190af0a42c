"""Findings as `gen_ai.evaluation.result` log records."""
