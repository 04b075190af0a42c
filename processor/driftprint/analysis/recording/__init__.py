"""Records (`record`), serves (`freeze`) or repeats (`replay`) tool calls over MCP."""
