"""The Responses API's WebSocket mode: one response at a time, and only a socket's last can be continued."""

import asyncio
import json
import re

from aiohttp import WSMsgType, web
from tests.provider import openai_responses
from tests.provider.script import Failure, Hangup, Raw, event


class Session:
    """One socket. `receive(body, request)` makes an exchange, and `choose(exchange)` its reply."""

    def __init__(self, request, receive, choose):
        self.last = None
        """The id of the last response, and every item up to its end."""
        self._request = request
        self._receive = receive
        self._choose = choose
        self._socket = web.WebSocketResponse(max_msg_size=2**26, compress=False, autoping=False)
        self._ponged = asyncio.Event()
        self._exchange = None

    async def serve(self):
        await self._socket.prepare(self._request)
        playing = None
        try:
            async for message in self._socket:
                if message.type is WSMsgType.PING:
                    await self._socket.pong(message.data)
                elif message.type is WSMsgType.PONG:
                    self._ponged.set()
                elif message.type is WSMsgType.TEXT:
                    await (playing or asyncio.sleep(0))
                    playing = asyncio.create_task(self._answer(json.loads(message.data)))
        finally:
            if playing and not playing.done():
                playing.cancel()
                if self._exchange:
                    self._exchange.disconnected.set()
        return self._socket

    async def ping(self):
        """Returns when the client has answered."""
        self._ponged.clear()
        await self._socket.ping()
        await self._ponged.wait()

    def drop(self):
        self._request.transport.abort()

    async def _answer(self, sent):
        body = {name: value for name, value in sent.items() if name not in ("type", "previous_response_id")}
        last, self.last = self.last, None
        if sent.get("type") != "response.create" or sent.keys() & {"stream", "background"}:
            return await self._refuse(400, {"type": "invalid_request_error", "message": "not a response.create event"})
        if isinstance(body["input"], str):
            body["input"] = [{"role": "user", "content": body["input"]}]
        if previous := sent.get("previous_response_id"):
            if not last or last[0] != previous:
                message = f"Previous response with id '{previous}' not found."
                error = {"type": "invalid_request_error", "code": "previous_response_not_found", "message": message}
                return await self._refuse(400, error)
            body["input"] = last[1] + body["input"]
        exchange = self._exchange = self._receive(body, self._request)
        exchange.event = sent
        reply = await self._choose(exchange)
        if isinstance(reply, Failure):
            error = json.loads(reply.body) if reply.body else openai_responses.error(reply.status, reply.message)
            await self._refuse(reply.status, {**error["error"], "headers": reply.headers})
        elif isinstance(reply, Hangup):
            self.drop()
        elif isinstance(reply, Raw):
            await self._send(*(block if isinstance(block, bytes) else event(block) for block in reply.blocks))
            await self._socket.close()
        else:
            await self._play(reply, exchange)
        return None

    async def _play(self, answer, exchange):
        opening, deltas, closing = openai_responses.frames(answer, exchange)
        await self._send(*opening)
        await asyncio.sleep(answer.first_token)
        for delta in deltas[: answer.after if answer.fault else None]:
            await self._send(delta)
            if answer.gap:
                await asyncio.sleep(answer.gap)
        match answer.fault:
            case None:
                response = json.loads(_data(closing[-1])[0])["response"]
                self.last = response["id"], exchange.body["input"] + response["output"]
                await self._send(*closing)
            case "error":
                await self._send(openai_responses.STREAM_ERROR)
            case "cut":
                await self._socket.close()
            case "reset":
                self.drop()
            case _:
                while True:
                    await asyncio.sleep(0.02)
                    if answer.fault == "keepalive":
                        await self._socket.ping()

    async def _refuse(self, status, error):
        await self._send(event({"type": "error", "status": status, "error": error}))

    async def _send(self, *blocks):
        try:
            for data in _data(b"".join(blocks)):
                await self._socket.send_frame(data, WSMsgType.TEXT)
        except ConnectionError:
            if self._exchange:
                self._exchange.disconnected.set()
            raise asyncio.CancelledError from None


def _data(block):
    return re.findall(rb"^data: (.*)$", block, re.M)
