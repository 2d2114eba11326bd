"""The recording of whole replies, and their playback with their timing."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

import anyio

from gearshift import Model, ModelError, StorageError
from gearshift.backend import Backend, Profile, Reply, Request
from gearshift.internal import ModelPool
from gearshift_adapters.models.recording import RecordedModel, RecordedReply, Recording, Tiers, fingerprint

_Record = Callable[[Request, int], Awaitable[RecordedReply]]
_PIECES = 8
_LONGEST_PAUSE = 1.0


class NotRecorded(StorageError):
    """A replay needed a call that its recording lacks."""


@dataclass(slots=True)
class Playback:
    """What a run has drawn from a recording. Its identical requests, such as a race's, get different samples."""

    stand_ins: int = 0
    """Retries after a rejected answer that were given one of the model's first tries at the task."""
    _used: defaultdict[tuple[str, str], set[int]] = field(default_factory=lambda: defaultdict(set))

    @contextmanager
    def claim(self, request: Request) -> Iterator[int]:
        """The request's next sample, which is free again if the block fails."""
        used = self._used[request.model.id, fingerprint(request)]
        sample = next(number for number in itertools.count() if number not in used)
        used.add(sample)
        try:
            yield sample
        except Exception:
            used.remove(sample)
            raise


_playback: ContextVar[Playback] = ContextVar("playback")


@contextmanager
def playback() -> Iterator[Playback]:
    """Calls made inside the block start again from the first sample of each request."""
    token = _playback.set(Playback())
    try:
        yield _playback.get()
    finally:
        _playback.reset(token)


def describe_tiers(pool: ModelPool) -> Tiers:
    return {
        tier: [
            RecordedModel(name=each.name, lane=each.lane, prior=each.model.prior, profile=each.profile) for each in own
        ]
        for tier, own in pool.own_by_name().items()
    }


class Recorder:
    """The maker of the calls that a recording lacks, which adds them to it. A call that fails is not kept."""

    def __init__(self, recording: Recording, pool: ModelPool) -> None:
        self._recording = recording
        self._endpoints = {endpoint.name: endpoint for endpoint in pool.endpoints}

    async def record(self, request: Request, sample: int) -> RecordedReply:
        endpoint = self._endpoints[request.model.id]
        text_times: list[float] = []
        reply = Reply(on_text=lambda _: text_times.append(anyio.current_time()))
        started = anyio.current_time()
        await endpoint.backend.stream(replace(request, model=endpoint.model), reply)
        ended = anyio.current_time()
        if reply.finished is None:
            raise ModelError("the stream ended before the reply did", fault="incomplete")
        calls = tuple((call.name, "".join(call.fragments)) for call in reply.calls)
        recorded = RecordedReply(
            model=endpoint.name,
            request=fingerprint(request),
            sample=sample,
            first_token=round((ended if reply.first_at is None else reply.first_at) - started, 4),
            first_text=round(min(text_times, default=ended) - started, 4),
            seconds=round(ended - started, 4),
            text=reply.text,
            calls=calls,
            reasoning=max(0, reply.size - len(reply.text) - sum(len(name + arguments) for name, arguments in calls)),
            finish=reply.finished,
            usage=reply.usage,
            lane=reply.lane,
        )
        self._recording.add(recorded)
        return recorded


class ReplayBackend(Backend):
    """A backend on a recording. A call that it lacks goes to `record`, or without that raises `NotRecorded`.

    Replies take as long as they did, on the running loop's clock; or no time, if not `timed`.
    """

    def __init__(self, recording: Recording, record: _Record | None = None, *, timed: bool = True) -> None:
        self._recording = recording
        self._record = record
        self._timed = timed
        self._playback = Playback()

    def tiers(self) -> dict[str, list[Model]]:
        """The recorded models, served by this backend, under the names that the router knows the real ones by."""
        return {
            tier: [Model(each.name, backend=self, lane=each.lane, prior=each.prior) for each in models]
            for tier, models in self._recording.tiers.items()
        }

    def describe(self, model: Model) -> Profile:
        recorded = itertools.chain.from_iterable(self._recording.tiers.values())
        return next((each.profile for each in recorded if each.name == model.id), Profile())

    async def stream(self, request: Request, reply: Reply) -> None:
        started = anyio.current_time()
        recorded = await self._draw(request, _playback.get(self._playback))
        if not self._timed:
            recorded = replace(recorded, first_token=0, first_text=0, seconds=0)
        await _play(recorded, reply, started)

    async def _draw(self, request: Request, playback: Playback) -> RecordedReply:
        with playback.claim(request) as sample:
            if recorded := self._recording.find(request.model.id, fingerprint(request), sample):
                return recorded
            if self._record:
                return await self._record(request, sample)
        if request.purpose == "step" and request.messages[-1].role == "notice" and _is_unanswered(request):
            recorded = await self._draw(replace(request, messages=request.messages[:-1]), playback)
            playback.stand_ins += 1
            return recorded
        raise NotRecorded(
            f"{self._recording.path} lacks sample {sample + 1} of a {request.purpose} call to {request.model.id}."
        )


def _is_unanswered(request: Request) -> bool:
    return all(message.role in ("user", "notice") for message in request.messages)


async def _play(recorded: RecordedReply, reply: Reply, started: float) -> None:
    """A recording has no time for each token, so the reply is spread evenly and never falls silent."""
    text_from = recorded.first_text if recorded.text else recorded.first_token
    thought = (" " * recorded.reasoning, reply.add_reasoning)
    calls = [(arguments, _call_writer(reply, index, name)) for index, (name, arguments) in enumerate(recorded.calls)]
    if recorded.text:
        await _write([thought], started + recorded.first_token, started + text_from, reply)
    opening = (recorded.text, reply.add_text) if recorded.text else thought
    await _write([opening, *calls], started + text_from, started + recorded.seconds, reply)
    await anyio.sleep_until(started + recorded.seconds)
    reply.usage, reply.lane = recorded.usage, recorded.lane
    reply.finish(recorded.finish)


def _call_writer(reply: Reply, index: int, name: str) -> Callable[[str], None]:
    return lambda piece: reply.add_call(index=index, name=name, arguments=piece)


async def _write(parts: list[tuple[str, Callable[[str], None]]], start: float, end: float, reply: Reply) -> None:
    """Each part takes time in proportion to its size. A pause with too little to fill it is spent thinking."""
    total = sum(len(text) for text, _ in parts)
    for text, add in parts:
        seconds = (end - start) * (len(text) / total if total else 1)
        pieces = max(min(_PIECES, len(text)), math.ceil(seconds / _LONGEST_PAUSE), 1)
        for number in range(pieces):
            await anyio.sleep_until(start + seconds * number / pieces)
            piece = text[math.ceil(len(text) * number / pieces) : math.ceil(len(text) * (number + 1) / pieces)]
            add(piece)
            if seconds and not piece:
                reply.add_reasoning(" ")
        start, total = start + seconds, total - len(text)
