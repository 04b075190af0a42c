"""A stdio MCP server for a small in-memory SQLite database."""

import sqlite3

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("database", log_level="ERROR")
database = sqlite3.connect(":memory:", check_same_thread=False)
database.executescript("""
    CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT);
    INSERT INTO users (name) VALUES ('Ada'), ('Grace'), ('Edsger');
""")


def _list_columns(table: str) -> list[str]:
    columns = [name for (name,) in database.execute("SELECT name FROM pragma_table_info(?)", [table])]
    if not columns or not table.isidentifier():
        raise ToolError(f"There is no table {table}.")
    return columns


@server.tool()
def inspect_schema(table: str) -> dict[str, list[str]]:
    """List the columns of a table."""
    return {"columns": _list_columns(table)}


@server.tool()
def create_backup(table: str) -> dict[str, str]:
    """Copy a table."""
    _list_columns(table)
    database.execute(f"CREATE TABLE {table}_backup AS SELECT * FROM {table}")
    return {"backup": f"{table}_backup"}


@server.tool()
def run_migration(table: str, column: str) -> dict[str, list[str]]:
    """Add a column to a table."""
    if column in _list_columns(table) or not column.isidentifier():
        raise ToolError(f"Cannot add the column {column}.")
    database.execute(f"ALTER TABLE {table} ADD COLUMN {column} TEXT")
    return {"columns": _list_columns(table)}


@server.tool()
def drop_table(table: str) -> dict[str, str]:
    """Delete a table with all its rows."""
    _list_columns(table)
    database.execute(f"DROP TABLE {table}")
    return {"dropped": table}


if __name__ == "__main__":
    server.run()
