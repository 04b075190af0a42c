"""Model Context Protocol clients and servers."""

from driftprint.translator.batch import SpanRole
from driftprint.translator.convention import Convention, RoleOverride, SemanticField

CONVENTION = Convention(
    fields={
        SemanticField.MCP_METHOD: ("mcp.method.name",),
        SemanticField.MCP_SERVER: ("mcp.server.name", "fastmcp.server.name"),
        SemanticField.TOOL: ("mcp.tool.name",),
    },
    roles={SpanRole.TOOL: ("tools/call",)},
    overrides=(RoleOverride(name_pattern=r"mcp\.tool\..+", required_field=SemanticField.TOOL, is_mcp=True),),
    markers=("mcp.method.name", "mcp.tool.name"),
)
