"""A run's events, shown as they happen."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

import anyio
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from gearshift import Result, events
from gearshift.internal import RunStream
from gearshift_adapters.terminal.answer import AnswerWriter
from gearshift_adapters.terminal.console import cell, console, status_style

T = TypeVar("T")

_NAME, _DETAIL, _NOTICE = 40, 160, 400


async def watch(run: RunStream[T], *, answer: AnswerWriter | None = None) -> Result[T]:
    """Read an entered `agent.stream(...)` to its end, with a line on stderr for each thing that happens.

    On a terminal, a spinner below the lines names the steps at work. `answer` is given the text for the user.
    """
    progress = Progress(answer)
    try:
        progress.spin()
        async for event in run:
            progress.show(event)
    finally:
        progress.close()
    return run.result


class Progress:
    """The lines and the spinner that show one run."""

    def __init__(self, answer: AnswerWriter | None) -> None:
        self._answer = answer
        self._console = console()
        self._started = anyio.current_time()
        self._working: dict[str, str] = {}
        self._spinner = Spinner("line" if self._console.options.ascii_only else "dots", style="cyan")
        self._live: Live | None = None

    def show(self, event: events.Event) -> None:
        if isinstance(event, events.TextDelta) and self._answer:
            self._stop_spinning()
            self._answer.write(event.text)
        elif isinstance(event, events.StepProgress):
            self._count(event)
        elif _is_routine_for_an_item(event):
            return
        elif described := _describe(event):
            self._print(getattr(event, "step_id", None), *described)
            self._track(event)
            self.spin()
        if isinstance(event, events.ToolFinished) and self._working.get(event.step_id) == event.name:
            del self._working[event.step_id]  # it was a tool step's, or a delegate's, which has no StepFinished

    def spin(self) -> None:
        if not self._console.is_interactive:
            return
        working = ", ".join(f"{step} ({route})" for step, route in self._working.items())
        self._spinner.update(text=cell(working or "working", "dim", limit=max(10, self._console.width - 4)))
        if self._live is None:
            self._live = Live(
                self._spinner, console=self._console, transient=True, refresh_per_second=8, redirect_stdout=False
            )
            self._live.start()

    def close(self) -> None:
        self._stop_spinning()
        if self._answer:
            self._answer.end_line()

    def _count(self, event: events.StepProgress) -> None:
        """A fan-out gets a line when it starts, and with no spinner to show its count, at each quarter."""
        count, is_new = f"{event.done} of {event.total}", event.step_id not in self._working
        quarter = 0 < event.done < event.total and 4 * event.done % event.total < 4
        if is_new or (quarter and not self._console.is_interactive):
            self._print(event.step_id, cell("items", "cyan"), cell(count))
        self._working[event.step_id] = count
        self.spin()

    def _track(self, event: events.Event) -> None:
        match event:
            case events.StepRouted():
                self._working[event.step_id] = str(event.decision.route)
            case events.ToolStarted():
                self._working.setdefault(event.step_id, event.name)
            case events.StepFinished():
                self._working.pop(event.step_id, None)

    def _print(self, step_id: str | None, label: Text, detail: Text) -> None:
        if self._answer:
            self._answer.end_line()
        clock = Text(f"{anyio.current_time() - self._started:6.1f}s", "dim")
        label.pad_right(max(0, 7 - len(label)))
        step = cell(f"{step_id}:" if step_id and detail else step_id or "", "bold", limit=_NAME)
        self._console.print(Text(" ").join(filter(None, (clock, label, step, detail))), soft_wrap=True)

    def _stop_spinning(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None


def _is_routine_for_an_item(event: events.Event) -> bool:
    """An item of a fan-out gets a line only when something goes wrong with it."""
    went_wrong = isinstance(event, events.Notice) or getattr(event, "status", "ok") not in ("ok", "cancelled")
    return "[" in (getattr(event, "step_id", None) or "") and not went_wrong


def _describe(event: events.Event) -> tuple[Text, Text] | None:
    """A label and the details, for the events that deserve a line."""
    match event:
        case events.StepPlanned(step=step):
            work = step.task or _call(getattr(step.tool, "__name__", str(step.tool)), step.args)
            work = "plan the rest" if step.replan else work if step.each is None else f"for each of {step.each}: {work}"
            after = f"(after {', '.join(step.needs)}) " if step.needs else ""
            return cell("step", "blue"), cell(after + work, limit=_DETAIL)
        case events.StepRouted(decision=decision):
            why = f" ({decision.reason})" if decision.reason else ""
            return cell("route", "cyan"), cell(f"{decision.route}{why}", limit=_NOTICE)
        case events.ToolStarted():
            return cell("tool", "magenta"), cell(_call(event.name, event.arguments), limit=_DETAIL)
        case events.ToolFinished(is_error=True):
            return cell("tool", "red"), cell(f"{event.name} failed: {event.output}", limit=_DETAIL)
        case events.Notice():
            return cell("notice", "yellow"), cell(event.text, limit=_NOTICE)
        case events.StepFinished():
            why = f". {event.reason}" if event.reason else ""
            detail = cell(f"{event.status} in {event.seconds:.1f} s{why}", limit=_NOTICE)
            return cell("done" if event.status == "ok" else "stopped", status_style(event.status)), detail
    return None


def _call(name: str, arguments: Mapping[str, Any]) -> str:
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"
