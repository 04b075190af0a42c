"""Retrospective analysis of the run history: change-point detection, and attribution to deploys and vendor changes."""
