"""Read-only access to a data directory from any thread or process, whether or not the service is running."""

import logging
from pathlib import Path

from msgspec import msgpack

from driftprint.model.findings import Finding
from driftprint.model.run import AgentId
from driftprint.model.views import AgentView
from driftprint.storage.codec import CorruptRecordError
from driftprint.storage.database import get_format_version, open_read_only
from driftprint.storage.directory import DataDirectory
from driftprint.storage.history.reader import HistoryReader
from driftprint.storage.migrations import decode_row


class StoreReader:
    """Reads findings, and the views and history as of the last checkpoint. An older format is read in place."""

    def __init__(self, path: Path, history_location: str | None = None) -> None:
        """`history_location` overrides the directory's own history, for example with one that workers share."""
        directory = DataDirectory(path)
        directory.require_data()
        self._state_path = directory.state_path
        self.history = HistoryReader(history_location or directory.history_path)

    def get_views(self) -> list[AgentView]:
        return sorted(self._query(AgentView, "SELECT body FROM views"), key=lambda view: view.agent)

    def get_view(self, agent: AgentId) -> AgentView | None:
        return next(iter(self._query(AgentView, "SELECT body FROM views WHERE agent = ?", msgpack.encode(agent))), None)

    def get_findings(self, agent: AgentId | None = None, limit: int = 1000) -> list[Finding]:
        """Return the findings of `agent`, or of all agents, newest first."""
        condition, parameters = ("WHERE agent = ?", [msgpack.encode(agent)]) if agent else ("", [])
        query = f"SELECT body FROM findings {condition} ORDER BY time DESC, rowid DESC LIMIT ?"
        return self._query(Finding, query, *parameters, limit)

    def _query[T](self, row_type: type[T], query: str, *parameters: object) -> list[T]:
        """Decode the selected records. A corrupt one is logged and skipped, so that the others stay readable."""
        values = []
        with open_read_only(self._state_path) as database:
            version = get_format_version(database)
            for (record,) in database.execute(query, parameters):
                try:
                    values.append(decode_row(record, row_type, version))
                except CorruptRecordError as error:
                    logging.getLogger(__name__).error(f"skipped a corrupt record in {self._state_path}: {error}")
        return values
