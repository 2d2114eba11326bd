"""A policy that gives each customer a daily allowance, kept in SQLite. Runs name the customer: `deps="acme"`."""

import asyncio
import sqlite3
from contextlib import closing
from datetime import date
from typing import Any

from gearshift import Decision, PlanContext, Refuse, Result, RouteContext
from gearshift_policies import Adaptive


class DailyAllowance:
    def __init__(self, path: str = "allowance.sqlite", usd: float = 1.0) -> None:
        self._path, self._usd, self._inner = path, usd, Adaptive()
        self.route_turn = self._inner.route_turn
        self._sql("CREATE TABLE IF NOT EXISTS spent (customer TEXT, day TEXT, usd REAL, PRIMARY KEY (customer, day))")

    async def spent(self, customer: str) -> float:
        query = "SELECT total(usd) FROM spent WHERE customer = ? AND day = ?"
        return float((await asyncio.to_thread(self._sql, query, customer, str(date.today())))[0])

    async def route(self, context: RouteContext) -> Decision:
        await self._left(context.deps)
        return self._inner.route(context)

    async def route_plan(self, context: PlanContext) -> str:
        return "planner" if await self._left(context.deps) > self._usd / 2 else "standard"

    async def observe_run(self, result: Result[Any], customer: str) -> None:
        """`trace.cost` is this execution's alone, so a run that is resumed is not counted twice."""
        add = "INSERT INTO spent VALUES (?, ?, ?) ON CONFLICT (customer, day) DO UPDATE SET usd = usd + excluded.usd"
        await asyncio.to_thread(self._sql, add, customer, str(date.today()), result.trace.cost.usd or 0.0)

    async def _left(self, customer: str | None) -> float:
        if not customer:
            raise Refuse("The run names no customer to charge. Give one as deps.")
        if (left := self._usd - await self.spent(customer)) <= 0:
            raise Refuse(f"{customer} has used today's allowance of ${self._usd:g}.")
        return left

    def _sql(self, statement: str, *values: object) -> Any:
        with closing(sqlite3.connect(self._path, timeout=30)) as database, database:
            return database.execute(statement, values).fetchone()
