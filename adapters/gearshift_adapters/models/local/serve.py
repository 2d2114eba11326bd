"""The child process that runs llama.cpp's server for one model."""

from __future__ import annotations

import json
import urllib.request
from typing import Any

import xllamacpp

from gearshift_adapters.models.local.child import work

_ERRORS_ONLY = 1
_PROMPT_CACHE_MIB = 2048
_running: list[Any] = []  # a server stops when it is collected


def _params(settings: dict[str, Any]) -> Any:
    params = xllamacpp.CommonParams()
    params.model.path = settings["path"]
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [settings["key"]]
    params.ui = False
    params.verbosity = _ERRORS_ONLY
    params.n_parallel = settings["slots"]
    params.n_ctx = settings["window"] * settings["slots"]
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings["threads"]
    # A cancelled call is noticed between batches, so a batch must not take long.
    params.n_batch = params.n_ubatch = min(512, 32 * settings["threads"])
    # Matching by similarity lets a conversation overwrite another that begins alike. Without it, a slot's state is set
    # aside in memory before each call and the best match is brought back.
    params.slot_prompt_similarity = 0.0
    params.cache_ram_mib = _PROMPT_CACHE_MIB
    return params


def _job(settings: dict[str, Any]) -> dict[str, Any]:
    try:
        _running.append(xllamacpp.Server(_params(settings)))
    except RuntimeError:
        raise SystemExit(1) from None  # llama.cpp has logged the cause
    url = _running[0].listening_address
    request = urllib.request.Request(f"{url}/props", headers={"Authorization": f"Bearer {settings['key']}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        template = json.load(response).get("chat_template_caps", {})
    return {"url": url, "native_tools": bool(template.get("supports_tools") and template.get("supports_tool_calls"))}


if __name__ == "__main__":
    work(_job)
