"""A run's money. A request reserves the most that it can cost, so that parallel ones cannot overshoot together."""

from __future__ import annotations

import asyncio
import math
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from gearshift.models.reply_sizes import ReplySizes
from gearshift.telemetry.spans import Span
from gearshift.types.backend import Price

_PROMPT_MARGIN = 1.25
"""Our count of a prompt's tokens is an estimate."""
_AMPLE_TOKENS = 8_192
"""A request waits for others to settle sooner than take less than this."""
_UNTRIED_TOKENS = 2_048
"""The same for an item of a fan-out, until another's reply has shown what is needed."""
_FEWEST_TOKENS = 16
"""Providers refuse a lower limit. As many again are held back for the chunk that crosses a limit."""
_SHARE = 0.25
"""Beyond what is ample, the part of the free money that one request may take."""
_SPARE_SHARE = 0.05
"""The part of a job's free money that its requests divide among them, beyond what they are known to need."""
_SURE_SHARE = 0.5
"""The part of a job's money that tasks are started on. The rest is for hedges, races and longer prompts."""


class OverBudget(Exception):
    """What is left of the `usd` budget cannot pay for a call."""


class CutShort(OverBudget):
    """A reply ran into the limit that its reservation set."""

    def __init__(self, tokens: int) -> None:
        super().__init__("The reply was cut off at its share of the usd budget.")
        self.tokens = tokens


@dataclass(frozen=True, slots=True, eq=False)
class Reservation:
    """The money that one request holds until it is settled."""

    usd: float = 0.0
    tokens: int | None = None
    """The output that it pays for, when that is less than the request could write."""
    kind: Hashable = None
    """Calls of one kind are expected to have replies of like length."""


_NO_LIMIT = Reservation()


class Account:
    """The books of many runs that share a cap: a map's or a conversation's. This one keeps only reply lengths."""

    def __init__(self) -> None:
        self.sizes = ReplySizes()
        self.on_change: Callable[[], object] = lambda: None
        """Told when the money may cover more requests than it did."""

    def hold(self, usd: float) -> None:
        """A request has reserved this much."""

    async def secure(self) -> None:
        """Wait until a request that has reserved may be sent."""

    def settle(self, held: float, span: Span | None) -> None:
        """A request has given back what it held. `span` has its bill, unless it was never sent."""


class SpendTracker:
    """What a run has spent and reserved against its cap. A run started inside a tool spends from its parent's too.

    A tracker with an `account` is shared by many runs, whose requests reserve by what earlier ones have used.
    """

    def __init__(self, cap: float | None, parent: SpendTracker | None = None, account: Account | None = None) -> None:
        inherited = parent.accounts if parent else ()
        self.accounts: tuple[Account, ...] = (*inherited, account) if account else inherited
        self._cap = math.inf if cap is None else cap
        self._spent = 0.0
        self._held: set[Reservation] = set()
        self._held_usd = 0.0
        self._sizes = ReplySizes()
        self._latest: tuple[Price | None, int, float, Hashable] | None = None
        self._waiting: set[asyncio.Future[None]] = parent._waiting if parent else set()
        self._queue: deque[asyncio.Future[None]] = deque()
        """The requests that wait for this cap's money. They are woken one at a time, until one must wait again."""
        self._waking = False
        self._capped: list[SpendTracker] = [
            *(parent._capped if parent else ()),
            *([self] if self._cap < math.inf else ()),
        ]
        self._shared: SpendTracker | None = self if account and self._capped else parent._shared if parent else None

    @property
    def left(self) -> float:
        """The money not yet spent, reserved or not."""
        return max(0.0, min(each._cap - each._spent for each in self._capped)) if self._capped else math.inf

    @property
    def waiting(self) -> int:
        """The requests that are waiting for money."""
        return len(self._waiting)

    def covers(self, requests: int) -> bool:
        """Whether that many requests like a job's latest could be under way with none waiting for money."""
        if self._shared is None or requests == 1:
            return True
        if self._latest is None:
            return False
        price, prompt_tokens, most_tokens, kind = self._latest
        if price is None:
            return True
        price = _for_prompt(price, prompt_tokens)
        each = _usd(price, prompt_tokens, min(most_tokens, self._ration(price, prompt_tokens, kind)[0]))
        share = _SHARE if self.accounts[-1].sizes.enough(kind) is None else _SURE_SHARE
        return not (price.input or price.output) or requests * each <= share * self.left

    def affords(self, price: Price | None, prompt_tokens: int, output_tokens: float) -> bool:
        return price is None or _usd(_for_prompt(price, prompt_tokens), prompt_tokens, output_tokens) <= self.left

    def reserve(
        self,
        price: Price | None,
        prompt_tokens: int,
        most_tokens: float,
        kind: Hashable = None,
        cut_at: int = 0,
        among: int = 1,
    ) -> Reservation | None:
        """None means that other requests hold the money for now. Raises `OverBudget` when it is gone.

        `cut_at` is the limit that an earlier reply to the same call ran into. `among` like calls run side by side.
        """
        if self._shared:
            self._shared._latest = price, prompt_tokens, most_tokens, kind
            self._shared.accounts[-1].on_change()
        if not self._capped or price is None or not (price.input or price.output):
            return _NO_LIMIT
        price = _for_prompt(price, prompt_tokens)
        if cut_at and not self.affords(price, prompt_tokens, min(most_tokens, 1.25 * cut_at)):
            raise CutShort(cut_at)
        if not self.affords(price, prompt_tokens, min(most_tokens, _FEWEST_TOKENS)):
            raise OverBudget(f"The usd budget has ${self.left:.4f} left, too little for another call.")
        free = min(map(SpendTracker._free, self._capped))
        affordable, shared = _tokens(price, prompt_tokens, free), self._shared
        if shared:
            needed, spare = shared._ration(price, prompt_tokens, kind)
        elif among > 1:
            needed, spare = self._even_share(price, prompt_tokens, kind, among)
        else:
            needed, spare = _AMPLE_TOKENS, _SHARE * affordable
        needed = min(most_tokens, max(needed, _FEWEST_TOKENS, 4 * cut_at))
        if free < self.left and affordable < needed:
            return None
        tokens = min(most_tokens, affordable, max(needed, spare))
        limit = int(tokens) if tokens < most_tokens else None
        reservation = Reservation(_usd(price, prompt_tokens, tokens), limit, kind)
        if shared and shared._stakes_too_much(reservation):
            return None
        for each in self._capped:
            each._held.add(reservation)
            each._held_usd += reservation.usd
        for account in self.accounts:
            account.hold(reservation.usd)
        return reservation

    async def settlement(self) -> None:
        """Wait until money may have come free."""
        tightest = min(self._capped, key=lambda each: (not each._held, each._free()))
        loop = asyncio.get_running_loop()
        self._waiting.add(woken := loop.create_future())
        (tightest._queue.appendleft if tightest._waking else tightest._queue.append)(woken)
        tightest._waking = False
        try:
            await woken
        finally:
            self._waiting.discard(woken)
            if not woken.cancelled():
                tightest._waking = True
                loop.call_soon(tightest._pass_on)

    def carry(self, usd: float) -> None:
        """Count what an earlier execution spent. That came out of another parent, so this one's is untouched."""
        self._spent += usd

    def settle(self, reservation: Reservation, span: Span | None) -> None:
        """`span` has the request's bill, unless it was never sent."""
        usd = (span.usd or 0.0) if span else 0.0
        for account in self.accounts:
            account.settle(reservation.usd, span)
            account.on_change()
        if span and span.usage and span.attributes.get("finish"):
            for sizes in (self._sizes, *(account.sizes for account in self.accounts)):
                sizes.add(reservation.kind, span.usage.output)
        for each in self._capped:
            if reservation in each._held:
                each._held.remove(reservation)
                each._held_usd = each._held_usd - reservation.usd if each._held else 0.0
            each._spent += usd
            each._wake_first()

    def _ration(self, price: Price, prompt_tokens: int, kind: Hashable) -> tuple[float, float]:
        """Of money that many runs share: the tokens that a request waits for, and those it takes if they are more."""
        free = min(map(SpendTracker._free, self._capped))
        spare = _SPARE_SHARE / (2 + len(self._capped[-1]._held)) * _tokens(price, prompt_tokens, free)
        if (enough := self.accounts[-1].sizes.enough(kind)) is None:
            return min(_AMPLE_TOKENS, _SHARE * _tokens(price, prompt_tokens, self.left)), spare
        return enough, spare

    def _even_share(self, price: Price, prompt_tokens: int, kind: Hashable, among: int) -> tuple[float, float]:
        """The same for one of a fan-out's items. They all fit at once, unless a share is too little for a reply."""
        share = _tokens(price, prompt_tokens, self.left / (among + 1))
        return min(_AMPLE_TOKENS, max(share, self._sizes.enough(kind) or _UNTRIED_TOKENS)), share

    def _stakes_too_much(self, reservation: Reservation) -> bool:
        """Until a reply of their kind has come, requests leave most of the shared money alone."""
        if self.accounts[-1].sizes.enough(reservation.kind) is not None:
            return False
        staked = sum(each.usd for each in self._capped[-1]._held if each.kind == reservation.kind)
        return bool(staked) and staked + reservation.usd > _SHARE * self.left

    def _free(self) -> float:
        return self._cap - self._spent - self._held_usd

    def _pass_on(self) -> None:
        """The request that was woken has had its try. Unless it has queued again, the next has one."""
        if self._waking or not self._held:
            self._waking = False
            self._wake_first()

    def _wake_first(self) -> None:
        while self._queue:
            if not (waiter := self._queue.popleft()).done():
                # A run started by a synchronous tool may wait on another loop.
                waiter.get_loop().call_soon_threadsafe(self._wake, waiter)
                return

    def _wake(self, waiter: asyncio.Future[None]) -> None:
        if waiter.done():
            self._wake_first()
        else:
            waiter.set_result(None)


def _for_prompt(price: Price, tokens: int) -> Price:
    return price.above[1] if price.above and _PROMPT_MARGIN * tokens > price.above[0] else price


def _usd(price: Price, prompt_tokens: int, output_tokens: float) -> float:
    prompt = _PROMPT_MARGIN * prompt_tokens * max(price.input, price.cache_written or 0.0)
    return (prompt + (price.output and price.output * (output_tokens + _FEWEST_TOKENS))) / 1e6


def _tokens(price: Price, prompt_tokens: int, usd: float) -> float:
    """The output that `usd` pays for after the prompt."""
    spare = usd - _usd(price, prompt_tokens, 0)
    return spare * 1e6 / price.output if price.output else math.copysign(math.inf, spare)
