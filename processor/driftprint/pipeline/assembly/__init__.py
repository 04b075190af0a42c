"""Assembles spans, which arrive in any order, into runs."""
