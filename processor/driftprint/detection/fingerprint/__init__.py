"""Identifies the version of an agent's configuration that each run belongs to, and computes its content address."""
