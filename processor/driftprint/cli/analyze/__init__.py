"""The implementation of `driftprint analyze`."""
