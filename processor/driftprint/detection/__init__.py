"""The algorithms: signatures, fingerprints, mode clustering and drift tests."""
