"""The ways other than `${id}` in which planners refer to a step. None may reach a tool as plain text."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from gearshift.errors import PlanError
from gearshift.types.plan import ITEM, Step, names_in
from gearshift.types.references import is_reference, mentions

_PATH = r"[\w-]++(?:\.[\w-]++|\[\d++\])*+"
_SPELLING = re.compile(
    rf"""\$?\{{\{{(?P<double>[^{{}}]{{1,200}})\}}\}}
       | \$?\{{(?P<braces>[^{{}}]{{1,200}})\}}
       | \$\((?P<round>[^()]{{1,200}})\)
       | \$(?P<dollar>{_PATH})
       | (?P<weak><<?(?P<angle>[^<>]{{1,200}})>>?|\[(?P<square>[^\[\]]{{1,200}})\]|\#(?P<hash>{_PATH}))
       | \A(?P<bare>[\w-]++\.(?:result|output)|(?i:(?:the\ )?(?:result|output)\ (?:of|from)\ (?:step\ )?)[\w-]++)\Z""",
    re.VERBOSE,
)
_INNER = ("double", "braces", "round", "dollar", "angle", "square", "hash", "bare")
_LEAD = re.compile(r"""(?:steps?|results?|outputs?|of|from|the)(?:[\s._\['"]+|(?=\d))""", re.IGNORECASE)
_TRAIL = re.compile(r"_(?:results?|outputs?)\Z")
_WRAPPED = re.compile(r"[^.]+\.(?:result|output)\b")
_BY_POSITION = re.compile(r"steps\[\d")
_FIELDS = ("task", "args", "check_args", "each")


def respelled(fields: Mapping[str, Any], ids: Collection[str]) -> dict[str, Any]:
    """A written step's fields, with each plain reference to one of `ids` as `${id}`. Raises `PlanError` at any other.

    In the middle of a tool's argument, `{total}` may be a template of the tool's own, so that is not plain.
    """
    reader = _References(fields, ids)
    mended = {name: reader.mend(fields[name], in_prose=name == "task") for name in _FIELDS if name in fields}
    if isinstance(each := mended.get("each"), str) and re.fullmatch(_PATH, each):
        mended["each"] = f"${{{each}}}"
    return {**fields, **mended}


def require_sound_references(step: Step, ids: Collection[str], unfinished: Collection[str]) -> None:
    """The check of a step once every id is known. `unfinished` are those of an earlier plan that are gone."""
    fields = {name: getattr(step, name) for name in ("id", "needs", *_FIELDS)}
    reader = _References(fields, {*ids, *unfinished})
    for text in _strings([fields[name] for name in _FIELDS]):
        for match in _SPELLING.finditer(text):
            if name := reader.meant(match):
                raise reader.fault(match[0], name) if name in ids or name not in unfinished else _gone(step, name)
    if key := next((key for key in _keys([step.args, step.check_args]) if any(map(reader.knows, mentions(key)))), None):
        raise PlanError(f"Step {step.id!r} has {key} as a key. A result can be filled in only as a value.")
    listed = () if isinstance(step.each, str) else step.each or ()
    if listed and all(isinstance(item, str) and reader.knows(item) for item in listed):
        raise PlanError(
            f'The each of step {step.id!r} lists the ids of steps. For the items of a result, write "each": '
            f'"${{{listed[0]}}}". If they are plain text, give those steps other ids.'
        )
    whole = set(mentions([text for text in _strings([step.args, step.check_args]) if is_reference(text)]))
    for name in names_in(step):
        if name in ids or (name.isupper() and name not in unfinished):
            continue
        if name == ITEM:
            raise PlanError(f'Step {step.id!r} uses ${{item}}, and has no "each" to take items from.')
        if name in unfinished:
            raise _gone(step, name)
        if name in whole or get_close_matches(name, [each for each in ids if each != step.id], 1, 0.8):
            raise PlanError(f"Step {step.id!r} uses ${{{name}}}, and there is no such step.")


def _gone(step: Step, name: str) -> PlanError:
    return PlanError(f"Step {step.id!r} uses the result of step {name!r}, which did not finish.")


class _References:
    """The reader of one step's references."""

    def __init__(self, fields: Mapping[str, Any], ids: Collection[str]) -> None:
        needs = fields.get("needs")
        self._id, self._ids = fields.get("id"), ids
        self._has_items = fields.get("each") is not None
        named = list(mentions([fields.get(name) for name in _FIELDS]))
        needed = needs if isinstance(needs, list | tuple) and not fields.get("task") else ()
        self._unused = [name for name in needed if name not in named]
        """What a tool step waits for and does not use. Only for these is `$1` or `<b>` likely to be a reference."""

    def mend(self, value: Any, *, in_prose: bool) -> Any:
        def spelled(match: re.Match[str]) -> str:
            if (name := self.meant(match)) is None:
                return match[0]
            path = _inner(match)
            is_plain = re.fullmatch(_PATH, path) and _root(path) == name and not _WRAPPED.match(path)
            if is_plain and not _is_weak(match, name) and (in_prose or match[0] == match.string):
                return f"${{{path}}}"
            raise self.fault(match[0], name)

        if isinstance(value, str):
            return _SPELLING.sub(spelled, value)
        if isinstance(value, Mapping):
            return {key: self.mend(each, in_prose=in_prose) for key, each in value.items()}
        return [self.mend(each, in_prose=in_prose) for each in value] if isinstance(value, list) else value

    def meant(self, match: re.Match[str]) -> str | None:
        """The step that this stands for, unless it is plain text or a reference that is spelled rightly."""
        inner = _inner(match)
        if is_reference(match[0]) and self.knows(next(mentions(match[0]))):
            return None
        if _BY_POSITION.match(inner):
            return "id"
        in_words = _LEAD.match(inner) and " " in inner
        known = filter(self.knows, _possible_ids(inner, any_case=not _is_shell_variable(match)))
        likely = (name for name in known if in_words or name in self._unused or not _is_weak(match, name))
        return next(likely, None) or next((name for name in self._unused if _stands_in_for(match, name)), None)

    def fault(self, written: str, name: str) -> PlanError:
        return PlanError(
            f"Step {self._id!r} has {written}. For a step's result, write ${{{name}}} or ${{{name}.field}}. "
            f"If it is plain text, give no step the id {name!r}."
        )

    def knows(self, name: str) -> bool:
        return (name in self._ids and name != self._id) or (name == ITEM and self._has_items)


def _inner(match: re.Match[str]) -> str:
    return next(filter(None, match.group(*_INNER))).strip()


def _is_shell_variable(match: re.Match[str]) -> bool:
    return match[0].startswith("$") and _root(_inner(match)).isupper() and "." not in _inner(match)


def _stands_in_for(match: re.Match[str], name: str) -> bool:
    """Whether this is a placeholder for the step under another name, as `{{previous}}` or `${invoice.total}` is."""
    path = _inner(match)
    if not (match["double"] or match["braces"]) or _is_shell_variable(match) or not re.fullmatch(_PATH, path):
        return False
    return match[0] == match.string or (match[0].startswith("$") and _root(path) in re.split("[_-]", name))


def _possible_ids(inner: str, *, any_case: bool) -> Iterator[str]:
    """What "steps.inv", "result of inv", "inv_output" or "Inv" may mean."""
    while True:
        root = _root(inner)
        yield from (root, _TRAIL.sub("", root), root.partition("-")[0], root.lower() if any_case else root)
        if not (lead := _LEAD.match(inner)):
            return
        inner = inner[lead.end() :]


def _root(path: str) -> str:
    return re.split(r"""[.\[\]'"|]""", path, maxsplit=1)[0].strip()


def _is_weak(match: re.Match[str], name: str) -> bool:
    """Whether ordinary text often reads so, as a price, a tag or a channel does."""
    return bool(match["weak"]) or (name.isdecimal() and _root(_inner(match)).startswith(name) and not match["double"])


def _keys(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from (*value, *_keys(list(value.values())))
    elif isinstance(value, list):
        for each in value:
            yield from _keys(each)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(each)
