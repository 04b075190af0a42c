"""Modes: the clusters of an agent's runs, and the classification of each run against them."""
