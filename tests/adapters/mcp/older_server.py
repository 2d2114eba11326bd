"""A stdio server of protocol 2025-06-18, which opens with a handshake. It uses no SDK."""

import json
import sys

ODD_TOOLS = [
    {"name": "empty", "inputSchema": {}},
    {"name": "absent", "description": None},
    {"name": "untyped", "inputSchema": {"properties": {"a": {"type": "array"}}}},
    {"name": "nulls", "inputSchema": {"type": "object", "properties": None, "required": None}},
    {"name": "either", "inputSchema": {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}},
    {"name": "typed", "inputSchema": {"type": "object"}, "outputSchema": {"type": "object", "required": ["id"]}},
    {"name": "listy", "inputSchema": {"type": "object", "properties": []}, "outputSchema": {"type": "array"}},
]
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "older", "version": "1"},
    },
    "tools/list": {"tools": ODD_TOOLS if "odd" in sys.argv else [{"name": "greet", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "Hello."}]},
}

if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = RESULTS.get(request["method"])
            answer = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
