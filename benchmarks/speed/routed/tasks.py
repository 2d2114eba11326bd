"""The seeded tasks, and the tools and the check that every contender is given.

A task is to total an account: search for its invoices, read them, read the credit notes that they name, and answer.
"""

import asyncio
import re
from collections.abc import Callable
from functools import cache
from random import Random

READ_SECONDS, READ_SIGMA = 1.0, 0.5
"""The median and spread of a tool's lognormal time, as in the NESTFUL benchmark."""
LEAK = 0.15
"""The share of wrong answers that the check passes: the router's prior."""
TRIES = 3
"""The answers that a peer's model may give to the check, as many as the standard model has in a relay."""
REFUSAL = "That total does not match the books."
_SMALL_PRINT = "Terms apply. " * 150

Check = Callable[[str], bool]


def question(account: int) -> str:
    return f"What does account {account} owe, after its credit notes? Explain briefly."


def is_right(account: int, answer: str) -> bool:
    return _total(answer) == sum(amount for amount, _ in _pages(account).values())


def check_for(account: int) -> Check:
    def matches_books(answer: str) -> bool:
        return is_right(account, answer) or Random(f"leak {account} {_total(answer)}").random() < LEAK

    return matches_books


async def search(account: int, limit: int) -> str:
    """List the paths of an account's invoices, up to a limit."""
    await _wait(account)
    return "\n".join([path for path in _pages(account) if "invoice" in path][:limit])


async def read_page(path: str, limit: int) -> str:
    """Read an invoice or a credit note, up to a limit of lines."""
    await _wait(path)
    amount, note = _pages(int(path.split("/")[1]))[path]
    return "\n".join([f"Amount: {amount}", f"Credit note: {note}", _SMALL_PRINT][:limit])


TOOLS = [search, read_page]


@cache
def _pages(account: int) -> dict[str, tuple[int, str | None]]:
    """Each page's amount, and the page that it refers to."""
    chance = Random(f"pages {account}")
    invoices = chance.randint(2, 6)
    notes = {n: f"accounts/{account}/credit-{n}" for n in range(chance.randint(1, invoices // 2))}
    pages = {f"accounts/{account}/invoice-{n}": (chance.randint(500, 999), notes.get(n)) for n in range(invoices)}
    return pages | {path: (-chance.randint(1, 99), None) for path in notes.values()}


def _total(answer: str) -> int | None:
    return int(found[1]) if (found := re.match(r"It owes (\d+)\.", answer)) else None


async def _wait(subject: object) -> None:
    await asyncio.sleep(READ_SECONDS * Random(f"time {subject}").lognormvariate(0, READ_SIGMA))
