"""The public names, signatures and flags as data. `python -m tests.compatibility.public_api FILE` saves them."""

import dataclasses
import importlib
import inspect
import json
import re
import sys
import typing
from pathlib import Path

import typer.main

from gearshift import Orchestrator
from gearshift.testing import ScriptedBackend
from gearshift_adapters.cli.app import build

ADAPTERS = ["coding", "config", "evaluation", "mcp", "otel", "server", "state.journal", "temporal", "terminal"]
MODULES = [
    *("gearshift", "gearshift.events", "gearshift.testing", "gearshift.backend", "gearshift_policies"),
    *(f"gearshift_adapters.{name}" for name in ADAPTERS),
]
PROTOCOLS = ("__call__", "__enter__", "__aenter__", "__aiter__")


def parameters(function):
    """Each as `kind name=default`. Options that come as `**options: Unpack[...]` count as keywords."""
    found = []
    for each in inspect.signature(function).parameters.values():
        if options := re.fullmatch(r"Unpack\[(\w+)\]", str(each.annotation)):
            names = typing.get_type_hints(inspect.unwrap(function).__globals__[options[1]])
            found += [f"KEYWORD_ONLY {name}=..." for name in names]
        elif not each.name.startswith("_") and each.name != "self":
            plain = isinstance(each.default, int | float | str | None)
            default = "" if each.default is each.empty else f"={each.default!r}" if plain else "=..."
            found.append(f"{each.kind.name} {each.name}{default}")
    return found


def members(name, kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("gearshift")]
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    for member in {*fields, *getattr(kind, "model_fields", ()), *(each for base in own for each in vars(base))}:
        if not member.startswith(("_", "model_")) or member in PROTOCOLS:
            value = getattr(kind, member, None)
            yield f"{name}.{member}", parameters(value) if inspect.isroutine(value) and callable(value) else []


def returned():
    """The types that users are handed and never import."""
    agent = Orchestrator(standard=ScriptedBackend(then="Hi.").model())
    result, chat = agent.run_sync("Hello."), agent.conversation()
    values = {"stream": agent.stream("?"), "map": agent.map([]), "conversation": chat}
    values |= {"timing": result.timing, "work": result.timing.work, "cost": result.cost, "span": result.trace.spans[0]}
    values["segment"] = result.trace.critical_path[0]
    kinds = {name: type(value) for name, value in values.items()}
    return kinds | {"turn": typing.get_type_hints(type(chat).say)["return"]}


def describe():
    api = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            made = inspect.isfunction(value) or (inspect.isclass(value) and inspect.isfunction(value.__init__))
            api[path] = parameters(value) if made and not hasattr(value, "model_fields") else []
            api |= dict(members(path, value)) if inspect.isclass(value) else {}
    for name, kind in returned().items():
        api |= dict(members(f"<{name}>", kind))
    for name, command in typer.main.get_command(build()).commands.items():
        api |= {f"$ {name} {flag}": [] for each in command.params for flag in (*each.opts, *each.secondary_opts)}
    return dict(sorted(api.items()))


if __name__ == "__main__":
    lines = (f" {json.dumps(name)}: {json.dumps(signature)}" for name, signature in describe().items())
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(lines) + "\n}\n")
