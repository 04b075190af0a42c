"""Translation of OTLP requests in any attribute convention into text-free span batches.

Only this package knows attribute names. Its output consists of names, shapes, counts and hashes.
"""
