"""The whole-file format, for models that call tools poorly: show one file, and ask for it back in a code block.

The model sees no tools. Its reply becomes an ordinary edit and a run of the tests, so forks, checks, routes and the
journal work as they do for any model. What to do next is read off the history, and nothing is kept between turns.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from gearshift import Completion, Message, ModelCall, ModelError, ToolError
from gearshift.internal import CallDraft, Endpoint, in_thread, paragraphs, prompt
from gearshift_adapters.coding.code_blocks import BadFile, fenced, file_in
from gearshift_adapters.coding.folder import Folder
from gearshift_adapters.coding.layout import lineage
from gearshift_adapters.coding.readers import text_entry
from gearshift_adapters.coding.suspects import Suspects, failures_in, gist
from gearshift_adapters.coding.tampering import is_test
from gearshift_adapters.coding.tools import NAMES, WRITERS

Next = Callable[[ModelCall], Awaitable[Completion]]
EDIT_FORMATS = ("auto", "tools", "whole")
_SIZE = re.compile(r"(?<![a-z\d.])(?:(\d+(?:\.\d+)?)b|\d{3}m)(?![a-z\d])")
_MOST_BILLIONS = 4
_LARGEST_FILE = 24_000
_TRIES, _MOST_WRITES, _BAD_TURNS = 2, 12, 3
_REFUSAL = re.compile(r"^(Why: |`.*` failed\. )", re.MULTILINE)  # in the notice of an escalation or a baseline
_REWRITING = "Rewriting "
"""How the format's own turns begin, which tells them from those in which a model called the tools."""
_QUESTION = re.compile(
    r"\W*(?:please )?(?:what|why|how|where|which|who|is|are|does|explain|describe|summari[sz]e|review|tell me)\b", re.I
)
_ORDER = re.compile(
    r"(?:[.?!,;:\n]\s*|\b(?:and|then|please|you) )(?:fix|correct|repair|change|make|add|write|update|remove|delete"
    r"|rename|replace|implement|refactor|rewrite|edit|improve|create|apply)\b",
    re.IGNORECASE,
)
_WRITTEN = re.compile(r'^```|^\W*\{\s*"(?:name|tool)"\s*:', re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Project:
    """The fork that a call works in, and a function that gives its nested rules."""

    folder: Folder
    rules: Callable[[], Mapping[str, str]]


@dataclass(slots=True)
class _WorkSoFar:
    """What the history shows since the task was given or last answered."""

    written: Counter[str] = field(default_factory=Counter)
    writes: int = 0
    """The format's own, failed ones too."""
    by_model: bool = False
    """The last write was a model's own call, so the format cannot say that the work is done."""
    bad_turns: int = 0
    """The latest turns in a row in which every call failed, though it ran no command."""
    tests: list[Message] = field(default_factory=list)
    tested: bool = False
    """The tests have run since the last write."""
    feedback: str = ""

    @classmethod
    def of(cls, messages: Sequence[Message]) -> _WorkSoFar:
        progress, calls = cls(), {call.id: call for message in messages for call in message.calls}
        for message in messages:
            if message.role == "user" or (message.role == "assistant" and not message.calls):
                progress = cls()
            elif message.role == "assistant":
                progress.bad_turns += 1
                if any(call.name in WRITERS for call in message.calls):
                    progress.by_model = not message.text.startswith(_REWRITING)
            elif message.role == "notice":
                progress.feedback = message.text if _REFUSAL.search(message.text) else progress.feedback
            elif call := calls.get(message.call_id or ""):
                if not message.is_error or call.name in ("run_tests", "shell"):
                    progress.bad_turns = 0
                if call.name == "run_tests":
                    progress.tests, progress.tested = [*progress.tests, message], True
                elif call.name in WRITERS:
                    progress.writes += not progress.by_model
                    if not message.is_error:
                        progress.written[str(json.loads(call.arguments).get("path"))] += 1
                        progress.tested = False
        return progress


@dataclass(frozen=True, slots=True)
class _WantedFile:
    """A file to ask for. `old` is None if it is new."""

    path: str
    old: str | None
    failures: str
    rules: str


class WholeFileFormat:
    """The format, as one workspace uses it. `rules` take the place of its `instructions`, which speak of tools."""

    def __init__(self, choice: str, instructions: str, rules: str) -> None:
        self._choice = choice
        self._instructions = instructions
        self._rules = rules

    async def complete(self, call: ModelCall, next: Next, project: Project, poor: set[object]) -> Completion:
        """The reply to `call`, in this format if its model needs it. `poor` are those that the run has seen fail."""
        names = {tool.name for tool in call.tools}
        foreign = names - {*NAMES, "read_output", "ask_for_help", "start_over", "make_plan"} and self._choice == "auto"
        if self._choice == "tools" or "write_file" not in names or call.schema or foreign or not call._endpoint:
            return await next(call)
        if _only_asks(_own_part(_task_of(call))):
            return await next(call)
        progress = _WorkSoFar.of(call.messages)
        if progress.bad_turns >= _BAD_TURNS and not progress.written:
            poor.add(call._endpoint)
        if self._choice == "whole" or call._endpoint in poor or _calls_tools_poorly(call._endpoint):
            return await self._turn(call, next, project, progress) or await next(call)
        reply = await next(call)
        untouched = "run_tests" in names and not (project.folder.changes or reply.calls)
        if untouched and _WRITTEN.search(reply.text):  # it wrote out the code or the call, and changed nothing
            poor.add(call._endpoint)
            return await self._turn(call, next, project, progress) or reply
        return reply

    async def _turn(self, call: ModelCall, next: Next, project: Project, progress: _WorkSoFar) -> Completion | None:
        """The next turn in this format, or None if no file can be found to ask for."""
        names = {tool.name for tool in call.tools}
        tests: list[tuple[str, dict[str, str]]] = [("run_tests", {})] * ("run_tests" in names)
        done = f"Rewrote {', '.join(progress.written)}." if progress.written else "No file was changed."
        told_to_finish = call.messages[-1].role == "notice" and call.messages[-1].text.endswith(prompt("finish"))
        if tests and not (progress.tested or told_to_finish):
            return Completion("", _drafts(tests), _origin="format")
        fixed = progress.written and tests and progress.tests[0].is_error and not progress.tests[-1].is_error
        if fixed and not progress.by_model:
            return Completion(done, _origin="format")
        task = _task_of(call)
        targets = await in_thread(partial(_targets, project, task, progress))
        if targets is None or (not targets and (progress.by_model or not progress.written)):
            return None
        if told_to_finish:  # where tests are known to fail, the check will say so
            failing = progress.tested and progress.tests[-1].is_error
            return Completion(done + "\nUNFINISHED" * bool(targets and not failing), _origin="format")
        for target in targets:
            try:
                reply, new = await self._ask(call, next, task, target)
            except BadFile as error:
                done = f"{target.path} was not changed. {error}"
                if tests and progress.tests[-1].is_error:
                    continue  # the check will refuse what is left undone
                raise ModelError(done, fault="refused") from None
            if new != target.old:
                # As an edit, it fails if the file is no longer the one that was shown.
                edit = "edit_file", {"path": target.path, "old": target.old or "", "new": new}
                write = (
                    edit if target.old and "edit_file" in names else ("write_file", {"path": target.path, "text": new})
                )
                text = f"{_REWRITING}{target.path}."
                return replace(reply, text=text, calls=_drafts([write, *tests]), finish="stop", opaque={})
        return Completion(done, _origin="format")

    async def _ask(self, call: ModelCall, next: Next, task: str, target: _WantedFile) -> tuple[Completion, str]:
        """The model's reply and the file in it. One bad reply is answered with what was wrong."""
        path, old = target.path, target.old
        failures = target.failures and f"The tests fail:\n{target.failures}\n\n"
        kind = "code_whole_new" if old is None else "code_whole_file"
        messages = [
            Message("user", prompt(kind, path=path, code=fenced(path, old or ""), failures=failures, task=task))
        ]
        own = call.system.replace(self._instructions, "").replace(prompt("tools"), "").strip()
        system = paragraphs(prompt("code_whole_system"), own, self._rules, target.rules)
        local = call._endpoint and call._endpoint.profile.host  # there the default is too short for a file
        most = call.max_tokens or (len(old) // 2 + 256 if local and old else None)
        while True:
            asked = replace(call, system=system, messages=tuple(messages), tools=(), max_tokens=most, stream=False)
            reply, last = await next(asked), len(messages) > 1
            try:
                if (new := file_in(reply.text, path, old or "", task)) != old or last or not failures:
                    return reply, new
                reason = "That is the same as before, so the tests still fail. Find the mistake and correct it."
            except BadFile as error:
                if last:
                    raise
                reason = str(error)
            again = prompt("code_whole_again", reason=reason, path=path)
            messages += [Message("assistant", reply.text), Message("user", again)]


def _calls_tools_poorly(endpoint: Endpoint) -> bool:
    """Whether it has no tools, or its name says that it is small."""
    sizes = [float(billions or 0) for billions in _SIZE.findall(endpoint.model.id.lower().rpartition("/")[2])]
    return not endpoint.profile.tools or (bool(sizes) and max(sizes) <= _MOST_BILLIONS)


def _task_of(call: ModelCall) -> str:
    return next((message.text for message in reversed(call.messages) if message.role == "user"), "")


def _own_part(task: str) -> str:
    """A plan's step is also told the task that it is part of."""
    return task.rpartition(prompt("step", task="", inputs="", step="").splitlines()[-1])[2]


def _only_asks(task: str) -> bool:
    """Whether it wants an answer, and no change."""
    return bool(_QUESTION.match(task)) and not _ORDER.search(task)


def _targets(project: Project, task: str, progress: _WorkSoFar) -> list[_WantedFile] | None:
    """The files to try next, in order. Each that the task names gets a try, and each that a failure blames gets two.

    None if the task names one that cannot be shown, and no failing test will tell when the work is done.
    """
    suspects, own = Suspects(project.folder), _own_part(task)
    last = progress.tests[-1] if progress.tests else None
    output = (last.text if last.is_error else "") if last else "" if progress.written else progress.feedback
    failures = failures_in(output) if output else []
    named = suspects.named(own)
    named = [path for path in named if not is_test(path)] or ([] if failures else named)
    blamed = [suspects.blamed(failure, named) for failure in failures]
    first = [ranked[0] for ranked in blamed if ranked and ranked[0] in named]
    fresh = [path for path in named if not progress.written[path]]
    others = [] if own != task and named else blamed[0][:2] if blamed else []  # a plan's step keeps to its own files
    guess = [] if named or progress.written else suspects.blamed(own)[:1]
    targets = []
    due = [*first, *fresh, *others, *guess] if progress.writes < _MOST_WRITES + len(named) else []
    if fresh and not due:
        return None
    for path in dict.fromkeys(due):
        try:
            old = text_entry(project.folder, path).data.decode("utf-8-sig") if project.folder.source(path) else None
        except (ToolError, OSError, UnicodeError):
            continue
        if len(old or "") > _LARGEST_FILE:
            if path in named and not failures:
                return None
        elif progress.written[path] < _TRIES:
            its = [failure for failure, ranked in zip(failures, blamed, strict=True) if ranked[:1] == [path]]
            rules = paragraphs(*map(project.rules().get, lineage(path)))
            targets.append(_WantedFile(path, old and old.replace("\r\n", "\n"), gist(its or failures[:1]), rules))
    return targets


def _drafts(calls: Sequence[tuple[str, Mapping[str, str]]]) -> list[CallDraft]:
    return [
        CallDraft("", name, [json.dumps(arguments)], position=position, closed=True)
        for position, (name, arguments) in enumerate(calls)
    ]
