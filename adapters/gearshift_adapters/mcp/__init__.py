"""Tools from Model Context Protocol servers. It needs the `mcp` extra."""

from gearshift_adapters.mcp.server import McpServer

__all__ = ["McpServer"]
