"""The long-running processes, `serve` and `worker`, and the runtime that they share."""
