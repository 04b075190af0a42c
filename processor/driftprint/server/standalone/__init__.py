"""The single-process server that `driftprint serve` runs."""
