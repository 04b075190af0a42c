"""Format 1, written by release 0.1.0. `schema.yaml` describes its structs, and the other modules what has changed."""
