"""What a dialect has, but particular models or their providers refuse."""

from itertools import pairwise

from tests.provider.script import require

_GROQ_TOKENS_A_MINUTE = 8_000
_SAMPLING = {"temperature", "top_p", "top_k", "topP", "topK"}


def check(exchange):
    model, body = exchange.model, exchange.body
    effort = body.get("reasoning_effort") or body.get("reasoning", {}).get("effort")
    require(not isinstance(effort, dict), "reasoning_effort must be a string")
    samples = _SAMPLING & {*body, *body.get("generationConfig", ())}
    messages = body.get("messages", ())
    replies = [message for message in messages if message["role"] == "assistant"]
    if not (model.startswith("deepseek") or ":" in model):  # Ollama's names have a tag
        require(
            not any(each.keys() & {"reasoning", "reasoning_content"} for each in replies), "reasoning is unsupported"
        )
    if model.startswith(("gpt-5", "gpt-6")):
        require(not body.keys() & {"frequency_penalty", "presence_penalty"}, f"{model} takes no penalties")
        require("max_tokens" not in body, f"{model} takes max_completion_tokens, not max_tokens")
    if exchange.dialect == "chat" and "tools" in body and model.startswith(("gpt-5.4", "gpt-5.5", "gpt-5.6", "gpt-6")):
        usual = "none" if model.startswith(("gpt-5.4", "gpt-5.5")) else "medium"
        require((effort or usual) == "none", f"{model} takes tools with reasoning only on /v1/responses")
    if model.startswith("deepseek-v4"):
        passed_back = all(each.get("reasoning_content") for each in replies)
        require(passed_back or "tools" not in body, "the reasoning_content in the thinking mode must be passed back")
    elif model.startswith("mistral"):
        roles = pairwise(message["role"] for message in messages)
        require(("tool", "user") not in roles, "Unexpected role 'user' after role 'tool'")
    elif model.startswith("gpt-4"):
        require(not effort and not body.get("include"), f"{model} does not reason")
        require("verbosity" not in {*body, *body.get("text", ())}, f"{model} has no verbosity")
    elif model.startswith(("claude-haiku-4", "claude-opus-4-6")):
        thinking, effort = body.get("thinking", {}).get("type"), body.get("output_config", {}).get("effort")
        require("opus" in model or (thinking != "adaptive" and not effort), f"{model} takes a budget")
        require(effort != "xhigh", f"{model} has no effort {effort}")
        require(not (thinking in ("enabled", "adaptive") and samples), "thinking takes no sampling parameters")
        require(not samples >= {"temperature", "top_p"}, "`temperature` and `top_p` cannot both be specified")
        require(body.get("temperature", 0) <= 1, "temperature: range: 0..1")
    elif model.startswith("claude-"):
        always_thinks = model.startswith(("claude-opus-5", "claude-sonnet-5"))
        require(not samples, f"{model} takes no sampling parameters")
        require("speed" not in body or model.startswith("claude-opus-5"), f"{model} has no fast mode")
        require(not always_thinks or body.get("thinking", {}).get("type") != "disabled", f"{model} always thinks")
        require(not always_thinks or body.get("tool_choice", {}).get("type") not in ("any", "tool"), "no forced tools")
    elif model.startswith("gpt-6"):
        require(not samples or effort == "none", f"{model} takes sampling parameters only without reasoning")
        require(effort != "minimal" and (effort != "none" or "luna" in model), f"{model} has no effort {effort}")
        require(body.get("service_tier") != "flex" or model != "gpt-6.2-sol", f"{model} has no flex lane")
    elif model.startswith("gemini-"):
        require(not samples, f"{model} takes no sampling parameters")
    elif "gpt-oss" in model:
        require(effort in (None, "low", "medium", "high"), f"{model} has no effort {effort}")
        require("verbosity" not in body, f"{model} has no verbosity")
        on_groq = model.startswith("openai/")
        fits = body.get("max_completion_tokens", 0) < _GROQ_TOKENS_A_MINUTE
        require(fits or not on_groq, "Request too large on tokens per minute (TPM)", 413)
        require(not (on_groq and "response_format" in body and body.get("stream")), "json_schema cannot be streamed")
        require(not ("response_format" in body and "tools" in body), "json_schema cannot be used with tools")
