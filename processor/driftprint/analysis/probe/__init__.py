"""Calls an agent with the prompts of an eval set, and evaluates and compares the runs. `runner` is the entry point."""
