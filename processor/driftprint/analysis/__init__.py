"""Queries over runs and history: forensics, comparison, admission, replay and baselines."""
