"""Extraction of hosts, mail domains and account identifiers from tool arguments, and of their sources."""
