"""The stateful stages, which turn span batches into runs and runs into findings. They do no I/O."""
