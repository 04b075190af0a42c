"""Compares a candidate's runs with a baseline's. `files.diff_files` is the entry point."""
