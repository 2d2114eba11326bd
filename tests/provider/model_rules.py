"""Parameters that a dialect has, but that particular models refuse."""

from tests.provider.script import require

_SAMPLING = {"temperature", "top_p", "top_k", "topP", "topK"}


def check(exchange):
    model, body = exchange.model, exchange.body
    effort = body.get("reasoning_effort") or body.get("reasoning", {}).get("effort")
    samples = _SAMPLING & {*body, *body.get("generationConfig", ())}
    if model.startswith("claude-"):
        always_thinks = model.startswith(("claude-opus-5", "claude-sonnet-5"))
        require(not samples, f"{model} takes no sampling parameters")
        require("speed" not in body or model.startswith("claude-opus-5"), f"{model} has no fast mode")
        require(not always_thinks or body.get("thinking", {}).get("type") != "disabled", f"{model} always thinks")
        require(not always_thinks or body.get("tool_choice", {}).get("type") not in ("any", "tool"), "no forced tools")
    elif model.startswith("gpt-6"):
        require(not samples or effort == "none", f"{model} takes sampling parameters only without reasoning")
        require("max_tokens" not in body, f"{model} takes max_completion_tokens, not max_tokens")
        require(effort != "minimal" and (effort != "none" or "luna" in model), f"{model} has no effort {effort}")
        require(body.get("service_tier") != "flex" or model != "gpt-6.2-sol", f"{model} has no flex lane")
    elif model.startswith("gemini-"):
        require(not samples, f"{model} takes no sampling parameters")
    elif "gpt-oss" in model:
        require(effort in (None, "low", "medium", "high"), f"{model} has no effort {effort}")
        on_groq = model.startswith("openai/")
        require(not (on_groq and "response_format" in body and body.get("stream")), "json_schema cannot be streamed")
        require(not ("response_format" in body and "tools" in body), "json_schema cannot be used with tools")
