"""Persistent data: the record codec and its migrations, the SQLite databases, run history and baseline files."""
