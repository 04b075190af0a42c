"""Detects a rise in side effects that the request does not explain, as repeated prompt injections cause."""
