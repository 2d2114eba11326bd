"""A few rules in place of a model, so that the service runs with no key. It names a PDF, and cannot read one."""

import json
import re

from gearshift.backend import Request
from gearshift.testing import Call, ScriptedBackend, Turn

_REFUND = re.compile(r"refund \$(\d{1,6}) (?:of|on|for) order (\d{1,6})", re.IGNORECASE)


def _reply(request: Request) -> Turn | Call:
    _BACKEND.requests.clear()  # it keeps them for tests, and a server would grow
    if request.purpose == "plan":
        return Turn({"steps": [{"id": "answer", "task": "Answer the customer.", "needs": []}]})
    asked = next(message for message in reversed(request.messages) if message.role == "user")
    last = request.messages[-1]
    if last.role == "tool":
        said = _retold(last.text.partition("\n[")[0])
    elif refund := _REFUND.search(asked.text):
        return Call("refund", order_id=int(refund[2]), cents=100 * int(refund[1]))
    elif asked.documents:
        said = f"Thank you, I have {asked.documents[0].name}."
    elif "order" in asked.text.lower():
        return Call("list_orders")
    else:
        said = 'I am only a stand-in for a model. Try "Show my orders" or "Refund $5 of order 1".'
    return Turn({"message": said}, first_token=0.1, seconds=0.6)


def _retold(result: str) -> str:
    if not result.startswith("[{"):
        return result
    line = "Order {id}: {item}, {paid} cents paid and {refunded} refunded."
    return "\n".join(map(line.format_map, json.loads(result)))


_BACKEND = ScriptedBackend(then=_reply)
STAND_IN = _BACKEND.model("stand-in")
