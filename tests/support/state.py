"""An in-memory checkpoint store for stages."""

from msgspec import msgpack

from driftprint.translator.batch import decode_spans, encode_spans


class InMemoryCheckpoint(dict):
    """Accumulates snapshots as a host does: serialized values by table name and serialized key."""

    def save_state(self, stage):
        for table, key, value in stage.snapshot():
            if value is None:
                del self[table.name, msgpack.encode(key)]
            else:
                self[table.name, msgpack.encode(key)] = encode_spans(value)
        return self

    def restore_state(self, stage):
        """Restore `stage` and return it. Rows are read in reverse order, because a host guarantees none."""
        stage.restore(self._read_table)
        return stage

    def _read_table(self, table):
        return [
            (msgpack.decode(key, type=table.key_type), decode_spans(value, table.value_type))
            for (name, key), value in reversed(self.items())
            if name == table.name
        ]


def copy_state(source, target):
    """Restore `target` from the entries of `source` that changed since its last snapshot, and return `target`."""
    return InMemoryCheckpoint().save_state(source).restore_state(target)
