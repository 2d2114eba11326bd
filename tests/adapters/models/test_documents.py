"""Documents on the wire, in the forms that each provider's SDK declares."""

import pytest
from tests.documents import PNG, pdf

from gearshift import Document, Image, Message, Model, ToolCall
from gearshift.backend import ToolSpec
from gearshift_adapters.models.catalog import describe

ORDER, RECEIPT = (Document.from_bytes(pdf(name), name) for name in ("order", "receipt"))
PICTURE = Image.from_bytes(PNG)


def as_sent(document, protocol):
    data = document.url.partition(",")[2]
    return {
        "chat": {"type": "file", "file": {"filename": document.name, "file_data": document.url}},
        "responses": {"type": "input_file", "filename": document.name, "file_data": document.url},
        "anthropic": {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": data}},
        "gemini": {"inline_data": {"mime_type": "application/pdf", "data": data}},
    }[protocol.replace("websocket", "responses")]


def parts_of(data):
    if isinstance(data, dict):
        yield data
    for each in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        yield from parts_of(each)


async def test_a_tasks_and_a_tools_documents_reach_the_provider(link):
    messages = [
        Message("user", "Compare them.", documents=(ORDER,)),
        Message("assistant", calls=(ToolCall("a", "scan"),)),
        Message("tool", "Both sides.", (PICTURE,), call_id="a", documents=(RECEIPT,)),
    ]
    await link.ask("ok", messages=messages, tools=[ToolSpec("scan", "Scan.", {"type": "object", "properties": {}})])
    sent = list(parts_of(link.provider.last.body))
    for document in (ORDER, RECEIPT):
        wanted = as_sent(document, link.name.partition("-")[2])
        assert sum(wanted.items() <= part.items() for part in sent) == 1
    assert PICTURE.url.partition(",")[2] in str(link.provider.last.body)


async def test_a_system_messages_document_is_not_lost(link):
    await link.ask("ok", messages=[Message("system", "Keep to this.", documents=(ORDER,)), Message("user", "Well?")])
    assert ORDER.url.partition(",")[2] in str(link.provider.last.body)


@pytest.mark.parametrize(
    ("model", "reads"),
    [
        (Model("anthropic/claude-haiku-5-5"), True),
        (Model("anthropic/claude-of-next-year"), True),
        (Model("cerebras/gpt-oss-120b"), False),
        (Model("openai/own", base_url="http://127.0.0.1:1/v1"), False),
    ],
)
def test_which_models_are_taken_to_read_pdfs(model, reads):
    assert describe(model).documents is reads
