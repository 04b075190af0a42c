"""Derivation of actions from tool arguments. `extractor.ActionExtractor` is the entry point."""
