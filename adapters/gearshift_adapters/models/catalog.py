"""Prices, windows and abilities, from the table that litellm ships. litellm itself is not imported."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from importlib.util import find_spec
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

from gearshift import Model
from gearshift.backend import Price, Profile
from gearshift.internal import Lane
from gearshift_adapters.models.providers import CORRECTIONS, PROVIDERS, provider_of, split_id

_TABLE = "model_prices_and_context_window_backup.json"
_ENTRY_BYTES = 2**17
"""Far more than any entry has."""
_BEFORE_OBJECT = re.compile(r"\s*:\s*(?=\{)")
_RATES = (
    "input_cost_per_token",
    "output_cost_per_token",
    "cache_read_input_token_cost",
    "cache_creation_input_token_cost",
)
_LONG = re.compile(r"input_cost_per_token_above_(\d+)k_tokens")
_ROUTE = re.compile(r"^(responses|converse|converse_like|invoke)/")
"""The part of an id that names an API, and not the model."""
_READ_PDFS = ("anthropic", "openai", "gemini")
"""Their models that are too new for the table are taken to."""
_SUFFIXES: Mapping[Lane, str] = {"standard": "", "priority": "_priority", "flex": "_flex"}


def describe(model: Model) -> Profile:
    provider = provider_of(model)
    prior = provider.prior
    if model.id.startswith(("ollama/", "ollama_chat/")) and not model.base_url and not model.id.endswith("cloud"):
        return Profile(prices={"standard": Price(0, 0)}, prior=prior, host="ollama")
    if not (facts := entry(model)):
        documents = not provider.self_hosted and split_id(model.id)[0] in _READ_PDFS
        return Profile(documents=documents, prior=prior, reserves_output=provider.reserves_output)
    return Profile(
        prices=_prices(facts),
        window=facts.get("max_input_tokens"),
        max_output=facts.get("max_output_tokens"),
        tools=facts.get("supports_function_calling", True),
        # The table often leaves an ability out. That means "no" only in an entry that lists others.
        images=facts.get("supports_vision", "supports_function_calling" not in facts),
        documents=facts.get("supports_pdf_input", False),
        prior=prior,
        reserves_output=provider.reserves_output,
    )


def lanes(model: Model) -> Mapping[Lane, Mapping[str, str]]:
    """The parameters that ask for each lane that the model has. Asking for another would be refused."""
    provider, facts = provider_of(model), entry(model)
    if provider.direct or not (facts or provider is PROVIDERS["anthropic"]):  # the table does not list their lanes
        return provider.lanes
    return {lane: provider.lanes[lane] for lane in _prices(facts) if lane in provider.lanes}


def entry(model: Model) -> Mapping[str, Any]:
    """The table's entry for a model, or an empty one. It may read a file."""
    if provider_of(model).self_hosted:
        return {}
    prefix, name = split_id(model.id)
    name = _ROUTE.sub("", name)
    found = _look_up(prefix, name)
    if not found and prefix == "openrouter" and "/" in name and ":" not in name:  # it charges the maker's price
        maker, _, own = name.partition("/")
        found = _look_up(maker, own) or _look_up(maker, own.replace(".", "-"))
    return {**found, **CORRECTIONS[name]} if found and name in CORRECTIONS else found


@lru_cache(maxsize=256)
def _look_up(prefix: str, name: str) -> Mapping[str, Any]:
    spec = find_spec("litellm")
    if not (spec and spec.origin):
        return {}
    with (
        suppress(OSError, ValueError),
        Path(spec.origin).with_name(_TABLE).open("rb") as file,
        mmap(file.fileno(), 0, access=ACCESS_READ) as table,
    ):
        for key in (f"{prefix}/{name}", name):
            for found in _entries(table, key):
                if "litellm_provider" in found and (key != name or found["litellm_provider"].startswith(prefix)):
                    return found
    return {}


def _entries(table: mmap, key: str) -> Iterator[dict[str, Any]]:
    """The objects under a key. Decoding those alone is many times quicker than decoding all five megabytes."""
    quoted, at = json.dumps(key).encode(), 0
    while (at := table.find(quoted, at)) >= 0:
        at += len(quoted)
        text = table[at : at + _ENTRY_BYTES].decode(errors="replace")
        if colon := _BEFORE_OBJECT.match(text):
            yield json.JSONDecoder().raw_decode(text, colon.end())[0]


def _prices(facts: Mapping[str, Any]) -> dict[Lane, Price]:
    prices = {lane: price for lane, suffix in _SUFFIXES.items() if (price := _tiered(facts, suffix))}
    if (times := facts.get("provider_specific_entry", {}).get("fast")) and (price := _tiered(facts, "", times)):
        prices["priority"] = price
    return prices


def _tiered(facts: Mapping[str, Any], suffix: str, times: float = 1) -> Price | None:
    """A lane's price, chained to those that take its place for ever longer prompts."""
    if (base := _price(facts, suffix, times)) is None:
        return None
    standard = _price(facts, "")
    markup = base.input / standard.input if standard and standard.input else times
    above = None
    for thousands in sorted((int(found[1]) for name in facts if (found := _LONG.fullmatch(name))), reverse=True):
        tier = f"_above_{thousands}k_tokens"
        if price := _price(facts, tier + suffix, times) or _price(facts, tier, markup):
            above = thousands * 1000, replace(price, above=above)
    return replace(base, above=above)


def _price(facts: Mapping[str, Any], suffix: str, times: float = 1) -> Price | None:
    rates = (facts.get(name + suffix) for name in _RATES)
    usd_in, usd_out, read, write = (None if rate is None else round(rate * times * 1e6, 9) for rate in rates)
    return None if usd_in is None or usd_out is None else Price(usd_in, usd_out, read, write)
