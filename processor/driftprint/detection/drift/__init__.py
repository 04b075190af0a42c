"""Sequential change detection against a profile's baseline, and a two-sample test on the same features.

`monitor.DriftMonitor` and `permutation_test.compare_samples` are the entry points. `docs/detection.md` has the method
and its references.
"""
