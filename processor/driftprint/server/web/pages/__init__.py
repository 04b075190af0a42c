"""Builds the template context of each page."""
