"""A policy that gives each customer a daily allowance, kept in SQLite. Runs name the customer: `deps="acme"`."""

import asyncio
import sqlite3
from contextlib import closing
from datetime import date
from typing import Any

from gearshift import Decision, PlanContext, Refuse, Result, RouteContext
from gearshift_policies import Adaptive


class DailyAllowance:
    """The default policy, until a customer has spent `usd` in a day. Past half of that, a cheaper model plans."""

    def __init__(self, path: str = "allowance.sqlite", usd: float = 1.0) -> None:
        self._path, self._usd, self._inner = path, usd, Adaptive()
        self.route_turn = self._inner.route_turn
        self._sql("CREATE TABLE IF NOT EXISTS spent (customer TEXT, day TEXT, run TEXT, usd REAL)")
        self._sql("CREATE INDEX IF NOT EXISTS by_day ON spent (customer, day)")

    async def spent(self, customer: str) -> float:
        query = "SELECT total(usd) FROM spent WHERE customer = ? AND day = ?"
        return float((await asyncio.to_thread(self._sql, query, customer, str(date.today())))[0])

    async def route(self, context: RouteContext) -> Decision:
        await self._left(context.deps)
        return self._inner.route(context)

    async def route_plan(self, context: PlanContext) -> str:
        return "planner" if await self._left(context.deps) > self._usd / 2 else "standard"

    async def observe_run(self, result: Result[Any], customer: str) -> None:
        """`trace.cost` is this execution's, with that of the runs nested in it, whose own rows therefore go."""
        key, usd = (customer, str(date.today())), result.trace.cost.usd
        await asyncio.to_thread(self._sql, "INSERT INTO spent VALUES (?, ?, ?, ?)", *key, result.run_id, usd)
        for run in (span.attributes["run_id"] for span in result.trace.spans[1:] if span.kind == "run"):
            await asyncio.to_thread(self._sql, "DELETE FROM spent WHERE (customer, day, run) = (?, ?, ?)", *key, run)

    async def _left(self, customer: str | None) -> float:
        if not customer:
            raise Refuse("The run names no customer to charge. Give one as deps.")
        if (left := self._usd - await self.spent(customer)) <= 0:
            raise Refuse(f"{customer} has used today's allowance of ${self._usd:g}.")
        return left

    def _sql(self, statement: str, *values: object) -> Any:
        with closing(sqlite3.connect(self._path, timeout=30)) as database, database:
            return database.execute(statement, values).fetchone()
