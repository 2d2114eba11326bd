"""The council: the specialists that a task concerns answer side by side, and their answers are merged."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import anyio

from gearshift.prompts import paragraphs, prompt
from gearshift.runtime.checkpoints import PinnedChoice
from gearshift.runtime.draft import Draft
from gearshift.runtime.step import Attempt, effects_notice
from gearshift.runtime.tool_call import ToolExecution
from gearshift.strategies.context import StepContext
from gearshift.strategies.drafts import Drafts, Execute, drafting
from gearshift.strategies.selection import relevant
from gearshift.strategies.stages import StageClock
from gearshift.types.output import TEXT
from gearshift.types.routes import Council, Route, Single
from gearshift.types.tool import Tool

_LONGEST_NAME = 64


async def council(route: Council, ctx: StepContext, execute: Execute) -> Attempt:
    run, clock = ctx.run, StageClock(ctx, route.merger)
    members = await relevant(route.routes, ctx, until=clock.leaving(3))
    if len(members) == 1:
        return await execute(members[0], ctx)
    with _for_members(ctx) as seated:
        async with drafting(ctx, execute) as drafts:
            seats = [(member, drafts.start(member, seated)) for member in members]
            made = await _hear_members(drafts, clock)
            tools = _MergerTools(ctx, route.merger, seats)
            answers = [await _answer_of(ctx, member, draft, tools) for member, draft in seats]
            missing = run.checkpoints.pin(
                PinnedChoice.MISSING_MEMBERS, [f"{member}: {why}" for member, draft in seats if (why := _lack(draft))]
            )
            drafts.mark_heard()
    if missing:
        run.notice("member_missing", f"The council is short of members. {' '.join(missing)}")
    told = paragraphs(
        prompt("merge", answers=paragraphs(*answers)) if any(answers) else None,
        prompt("missing", members="\n".join(f"- {each}" for each in missing)) if missing else None,
        effects_notice(effect for effect in ctx.state.effects if not ctx.fork or ctx.fork.sees(effect)),
    )
    gate = replace(ctx.gate, made=[call for call in made if call.over and _may_stand(call)])
    merged = await execute(
        Single(route.merger), replace(ctx.told(told), tools=tools.by_name, gate=gate, purpose="refine")
    )
    merged.support = len(members) - len(missing)
    if missing and merged.accepted:
        merged.end("failed", f"The answer lacks the part of some members. {' '.join(missing)}")
    return merged


@contextmanager
def _for_members(ctx: StepContext) -> Iterator[StepContext]:
    """The context for members, who write prose. If the step's output has a type, their attempts never stand for it."""
    state, before = ctx.state, len(ctx.state.attempts)
    own = state if ctx.output is TEXT else replace(state, attempts=list(state.attempts))
    try:
        yield replace(ctx, state=own, output=TEXT, check=None, purpose="draft")
    finally:
        if own is not state:
            state.attempts += [replace(each, valid=False, value=None) for each in own.attempts[before:]]


async def _hear_members(drafts: Drafts, clock: StageClock) -> list[ToolExecution]:
    """Wait until each has answered or proposed. Calls that most propose are made once, and all of those go on."""
    calls: list[ToolExecution] = []
    with anyio.CancelScope() as stage:
        async for draft in drafts:
            stage.deadline = clock.after(draft, 1)
        leader = None
        while drafts.are_in() and (agreeing := [each for each in drafts.all if drafts.has_majority(each)]):
            leader = leader or drafts.conclude(agreeing[0])  # the same one on resuming, so that it recalls its calls
            proposal = (leader if leader in agreeing else agreeing[0]).proposal
            assert proposal
            made = await drafts.pass_up(proposal)
            calls += made.calls
            for draft in agreeing:
                draft.grant(made)
            for draft in agreeing:
                await draft.stopped.wait()
    for call in calls:  # an effect is not cut to make time
        if not call.background:
            await call.wait()
        if call.held:  # its member is about to pause the step
            await anyio.sleep_forever()
    return calls


def _may_stand(call: ToolExecution) -> bool:
    return not call.is_error or (call.effect is not None and call.effect.status == "unknown")


def _lack(draft: Draft) -> str | None:
    """Why a member has given no whole answer, if it has not."""
    if draft.attempt is None:
        return None if draft.proposal else "It had not finished in time."
    return None if draft.attempt.accepted else draft.attempt.reason


async def _answer_of(ctx: StepContext, member: Route, draft: Draft, tools: _MergerTools) -> str:
    """What the merger is told of one member: its answer and, if it proposes calls, its instructions."""
    if not (text := await draft.summary(tools.name_of)):
        return ""
    specialists = (ctx.run.config.specialists.get(tier) for tier in dict.fromkeys(member.tiers()))
    rules = paragraphs(*(each.instructions for each in specialists if each)) if draft.proposal else ""
    return paragraphs(f"{member}:\n{text}", rules and prompt("member_instructions", instructions=rules))


class _MergerTools:
    """The merger's own tools and every member's, so that it can make a call that was proposed.

    Of different tools with one name, the name goes to the only one that was proposed; with none proposed, to the
    merger's own. The others have their owner's name put in front.
    """

    def __init__(self, ctx: StepContext, merger: str, seats: Sequence[tuple[Route, Draft]]) -> None:
        proposed = [call for _, draft in seats if draft.proposal for call in draft.proposal.calls]
        rivals: dict[str, list[tuple[str, Tool[..., Any]]]] = {}
        for tier in (merger, *(tier for member, _ in seats for tier in member.tiers())):
            for name, tool in ctx.toolset(tier).items():
                if all(tool.function != known.function for _, known in rivals.setdefault(name, [])):
                    rivals[name].append((tier, tool))
        self.by_name: dict[str, Tool[..., Any]] = {}
        self._renamed: list[tuple[Tool[..., Any], str]] = []
        for name, owners in rivals.items():
            wanted = [tier for tier, tool in owners if any(_is_call_of(call, tool) for call in proposed)] or [merger]
            for tier, tool in owners:
                alias = name
                if len(owners) > 1 and wanted != [tier]:
                    alias = f"{re.sub(r'[^a-zA-Z0-9_-]', '_', tier)}_{name}"[-_LONGEST_NAME + 4 :]
                    alias += str(len(self.by_name)) if alias in rivals or alias in self.by_name else ""
                    self._renamed.append((tool, alias))
                self.by_name[alias] = tool if alias == name else replace(tool, spec=replace(tool.spec, name=alias))

    def name_of(self, call: ToolExecution) -> str:
        return next((alias for tool, alias in self._renamed if _is_call_of(call, tool)), call.name)


def _is_call_of(call: ToolExecution, tool: Tool[..., Any]) -> bool:
    return call.tool is not None and (call.tool.name, call.tool.function) == (tool.name, tool.function)
