"""Signatures: a run's tool calls as a set of shingles, and the risk of each tool."""
