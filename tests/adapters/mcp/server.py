"""A real MCP server for the tests: on stdio, or with `http` on a loopback port, which it prints."""

import os
import socket
import sys

import anyio
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.stdio import stdio_server

LONG = "long" * 20
NAMES = ["echo", "peek", "reply", "hang", "await_cancel", "die", "about", "refuse"]
ODD_NAMES = ["files.read", "files/read", "files_read", "git.log", "3d", LONG + "a", LONG + "b"]
TOOLS = [
    types.Tool(
        name=name,
        description=f"The {name} tool.",
        input_schema={"type": "object"},
        annotations=types.ToolAnnotations(read_only_hint=True) if name == "peek" else None,
    )
    for name in NAMES + ODD_NAMES
]
cancelled, cancellations = anyio.create_memory_object_stream(10)


async def list_tools(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    more = start + 4 < len(TOOLS) or "endless" in sys.argv
    return types.ListToolsResult(tools=TOOLS[start : start + 4], next_cursor=str(start + 4) if more else None)


async def call_tool(context, params):
    answer = {"tool": params.name, "arguments": params.arguments}
    match params.name:
        case "reply":
            return types.CallToolResult.model_validate(params.arguments)
        case "refuse":
            raise MCPError(code=types.INVALID_PARAMS, message="no such row")
        case "die":
            os._exit(1)
        case "hang":
            try:
                await anyio.sleep_forever()
            finally:
                cancelled.send_nowait(params.arguments)
        case "await_cancel":
            answer = await cancellations.receive()
        case "about":
            answer = {"pid": os.getpid(), "env": dict(os.environ), "cwd": os.path.realpath(".")}
    return types.CallToolResult(content=[], structured_content=answer)


server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)


async def serve_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def serve_http():
    import uvicorn
    from starlette.responses import Response

    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        allowed = scope["type"] != "http" or (b"authorization", b"Bearer sesame") in scope["headers"]
        await (app if allowed else Response(status_code=401))(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run([listener])


if __name__ == "__main__":
    serve_http() if "http" in sys.argv else anyio.run(serve_stdio)
