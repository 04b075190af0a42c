"""Typed settings: one module per section, joined in `root`."""
