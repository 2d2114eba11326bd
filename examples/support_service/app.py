"""A shop's support desk: `python -m examples.support_service.app`, then open the address that it prints.

SUPPORT_PRESET names real models, such as anthropic. SUPPORT_STATE is its folder, and SUPPORT_PORT its port.
"""

import json
import logging
import os
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal
from uuid import uuid4

import uvicorn
from fastapi import Body, Cookie, Depends, FastAPI, Form, HTTPException, Request, Response, UploadFile
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from pydantic import BaseModel

import gearshift
from gearshift import Budget, Context, Document, Message, Orchestrator, Pause, Result, ToolError, tool
from gearshift.events import DraftDropped, OutputDraft, ToolStarted

from .stand_in import STAND_IN

HERE = Path(__file__).parent
STATE = Path(os.environ.get("SUPPORT_STATE", ".support"))
PRESET = os.environ.get("SUPPORT_PRESET") or None


@dataclass(frozen=True)
class User:
    name: str


class Reply(BaseModel):
    message: str


def query(sql: str, *values: object) -> list[dict[str, Any]]:
    with closing(sqlite3.connect(STATE / "shop.db")) as database, database:
        database.row_factory = sqlite3.Row
        return [dict(row) for row in database.execute(sql, values)]


@tool(read_only=True)
def list_orders(context: Context[User]) -> list[dict[str, Any]]:
    """List the customer's orders. Amounts are in cents."""
    return query("SELECT id, item, paid, refunded FROM orders WHERE customer = ?", context.deps.name)


@tool(approval=True)
def refund(order_id: int, cents: int, context: Context[User]) -> str:
    """Refund part or all of an order."""
    sql = "UPDATE orders SET refunded = refunded + ?1 WHERE id = ?2 AND customer = ?3"
    if not query(f"{sql} AND ?1 BETWEEN 1 AND paid - refunded RETURNING id", cents, order_id, context.deps.name):
        raise ToolError("The customer has no such order, or not that much is left to refund.")
    return f"Refunded {cents} cents of order {order_id}."


def instructions(context: Context[User]) -> str:
    return f"You are a shop's support desk, talking to {context.deps.name}. Look orders up; never guess. Be brief."


agent = Orchestrator(
    preset=PRESET,
    standard=None if PRESET else STAND_IN,
    instructions=instructions,
    tools=[list_orders, refund],
    approve=lambda request: Pause(),
    state=STATE,
)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with agent:
        with closing(sqlite3.connect(STATE / "shop.db")) as database:
            database.executescript((HERE / "shop.sql").read_text())
        yield


app = FastAPI(lifespan=lifespan)


@app.exception_handler(gearshift.ConfigError)
def refused(request: Request, error: gearshift.ConfigError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 400)


@app.get("/")
def page() -> FileResponse:
    return FileResponse(HERE / "page.html")


@app.post("/sign-in/{name}")
def sign_in(name: Literal["customer-1", "customer-2", "staff"], response: Response) -> None:
    """Anybody may be anybody here. Put your own sign-in in place of this and `signed_in`."""
    response.set_cookie("user", name, httponly=True, samesite="strict")


def signed_in(user: Annotated[str | None, Cookie()] = None) -> User:
    if user is None:
        raise HTTPException(401, "Sign in first.")
    return User(user)


def staff_only(user: Annotated[User, Depends(signed_in)]) -> None:
    if user.name != "staff":
        raise HTTPException(403, "Only staff decide on refunds.")


@app.get("/chat")
def transcript(user: Annotated[User, Depends(signed_in)]) -> list[dict[str, Any]]:
    return query("SELECT question, reply FROM turns WHERE customer = ? ORDER BY rowid", user.name)


@app.post("/chat")
def chat(
    user: Annotated[User, Depends(signed_in)], question: Annotated[str, Form()], file: UploadFile | None = None
) -> StreamingResponse:
    attached = [Document.from_bytes(file.file.read(21 * 2**20), file.filename)] if file and file.filename else []
    history: list[Message] = []
    for turn in query("SELECT asked, reply FROM turns WHERE customer = ? ORDER BY rowid DESC LIMIT 10", user.name):
        history[:0] = [*Message.from_openai(json.loads(turn["asked"])), Message("assistant", turn["reply"])]
    run = agent.stream(
        [question, *attached], output=Reply, deps=user, history=history, budget=Budget(seconds=60), run_id=uuid4().hex
    )

    async def lines() -> AsyncIterator[str]:
        try:
            async with run:  # a closed tab ends this block, and so the run
                async for event in run:
                    if isinstance(event, OutputDraft | DraftDropped | ToolStarted):
                        yield event.to_json() + "\n"
        except gearshift.ModelError as error:  # a provider's words are for the log, and not for the customer
            logging.error("Run %s failed: %s", run.result.run_id, error)
            attached.clear()  # a file that the provider refuses would fail every later question too
        asked = json.dumps(Message.to_openai([Message("user", question).attach(attached)]))
        query("INSERT INTO turns VALUES (?, ?, ?, ?, '', '[]')", run.result.run_id, user.name, question, asked)
        keep(run.result)

    return StreamingResponse(lines(), media_type="application/x-ndjson")


def keep(result: Result[Reply]) -> None:
    reply = "A member of staff has to approve this." if result.pending else "Sorry, I could not finish that."
    if result.status == "ok" and result.output:
        reply = result.output.message
    pending = json.dumps([{"id": call.call_id, "name": call.name, "with": call.arguments} for call in result.pending])
    query("UPDATE turns SET reply = ?, pending = ? WHERE run_id = ?", reply, pending, result.run_id)


@app.get("/approvals", dependencies=[Depends(staff_only)])
def approvals() -> list[dict[str, Any]]:
    rows = query("SELECT run_id, customer, value AS call FROM turns, json_each(pending)")
    return [row | {"call": json.loads(row["call"])} for row in rows]


@app.post("/approvals/{run_id}/{call_id}", dependencies=[Depends(staff_only)])
async def decide(run_id: str, call_id: str, approved: Annotated[bool, Body(embed=True)]) -> None:
    if not (turns := query("SELECT customer FROM turns WHERE run_id = ?", run_id)):
        raise HTTPException(404, "There is no such run.")
    decision = {call_id: approved or "Staff declined it."}
    keep(await agent.resume(run_id, decision, output=Reply, deps=User(turns[0]["customer"])))


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(os.environ.get("SUPPORT_PORT", 8000)))
