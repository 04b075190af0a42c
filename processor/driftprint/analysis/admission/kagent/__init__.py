"""Computes the fingerprint of a kagent Agent and of every resource that it references."""
