"""Documents in tasks and in tools' results."""

import json
from pathlib import Path

import anyio
import pytest
from tests.core.journal.crashing import Memory
from tests.documents import PNG, packed_pages, pdf
from tests.support import agent_of, notices, spoken, tool_results, watch

from gearshift import Budget, ConfigError, Document, Image, Message, Model, ModelError, Orchestrator, Plan, Result, Step
from gearshift.backend import Backend
from gearshift.testing import Call, ScriptedBackend, Turn

pytestmark = pytest.mark.looptime

RECEIPT = Document.from_bytes(pdf(), "receipt.pdf")
PICTURE = Image.from_bytes(PNG)
BLIND = {"abilities": {"documents": False}}
SAVED = Path(__file__).parents[1] / "conversation" / "conversation-v2.json"


def scan() -> list:
    return ["Both sides:", RECEIPT, PICTURE]


def shown(request):
    return [each for message in request.messages for each in message.documents]


@pytest.mark.parametrize("route", [None, "fast", "ensemble"])
async def test_the_router_passes_over_a_model_that_cannot_read_them(route):
    model = ScriptedBackend(then="12 euros")
    agent = Orchestrator(fast=model.model("small", **BLIND), standard=model.model("large"))
    result = await agent.run(["What is the total?", RECEIPT], route=route, check=lambda answer: True)
    assert result.output == "12 euros"
    assert {(each.model.id, *shown(each)) for each in model.requests} == {("large", RECEIPT)}


async def test_a_backend_that_knows_nothing_of_documents_is_never_sent_one():
    class Older(Backend):
        async def stream(self, request, reply):
            raise AssertionError("It would have answered without the document.")

    with pytest.raises(ModelError, match="not known to read PDFs"):
        await Orchestrator(standard=Model("old", backend=Older())).run([RECEIPT])


async def test_a_tools_document_moves_the_loop_to_a_model_that_reads_it():
    model = ScriptedBackend(Call("scan"), "12 euros")
    agent = Orchestrator(fast=model.model("small", **BLIND), standard=model.model("large"), tools=[scan])
    (message,) = tool_results((await agent.run("Read it.", route="fast")).messages)
    assert message.text == "Both sides:\n[document 1: receipt.pdf]\n[image 1]"
    assert message.attachments == (PICTURE, RECEIPT)
    assert [each.model.id for each in model.requests] == ["small", "large"]


async def test_with_no_such_model_a_tools_document_is_left_out_and_its_picture_is_not():
    model = ScriptedBackend(Call("scan"), "I cannot read it.")
    _, events = await watch(Orchestrator(standard=model.model(**BLIND), tools=[scan]), "Read it.")
    told = model.requests[1].messages[-1]
    assert (told.attachments, notices(events)) == ((PICTURE,), ["documents"])
    assert "documents are left out" in told.text


async def test_a_pdfs_bytes_are_a_document_and_never_text():
    def download() -> dict:
        return {"file": pdf()}

    result = await agent_of(ScriptedBackend(Call("download"), "ok"), tools=[download]).run("Read it.")
    (message,) = tool_results(result.messages)
    assert (message.text, message.documents[0].url) == ('{"file": "[document 1: document.pdf]"}', RECEIPT.url)


async def test_the_planner_and_its_steps_see_the_tasks_document_and_those_of_earlier_steps():
    order = Document.from_bytes(pdf("Order"), "order.pdf")
    steps = [{"id": "a", "tool": "scan", "args": {}, "needs": []}, {"id": "b", "task": "Compare.", "needs": ["a"]}]
    planner, model = ScriptedBackend({"steps": steps}), ScriptedBackend("Equal.")
    await agent_of(model, planner=planner, tools=[scan]).run(["Compare them.", order], plan=True, route="standard")
    assert (shown(planner.requests[0]), shown(model.requests[0])) == ([order], [order, RECEIPT])


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\r"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
async def test_a_text_file_joins_the_text_so_any_model_reads_it(tmp_path, encoding, newline):
    (tmp_path / "stock.csv").write_bytes(f"item,price{newline}café,$3".encode(encoding))
    stock = Document.from_file(tmp_path / "stock.csv")
    model = ScriptedBackend(Call("fetch"), "ok")

    def fetch() -> list:
        return ["Here.", stock]

    agent = Orchestrator(standard=model.model(**BLIND), tools=[fetch])
    await agent.run([stock, "Sum it."], history=[Message("user", documents=(stock,)), Message("assistant", "Yes?")])
    text = '<document name="stock.csv">\nitem,price\ncafé,$3\n</document>'
    told = [each.text for each in model.requests[1].messages if each.role != "assistant"]
    assert told == [text, f"{text}\n\nSum it.", f"Here.\n{text}"]


@pytest.mark.parametrize("plan", [False, Plan([Step(id="a", tool="scan"), Step(id="b", task="Read ${a}.")])])
async def test_they_survive_the_journal_and_saving(plan):
    scans, order = [], Document.from_bytes(pdf("Order"), "order.pdf")

    def scan() -> list:
        scans.append(1)
        return ["Both sides:", RECEIPT, PICTURE]

    model = ScriptedBackend(*([] if plan else [Call("scan")]), Turn("never", first_token=1_000), "Equal.")
    agent, kept = agent_of(model, tools=[scan]), {"run_id": "r", "journal": Memory(), "plan": plan}
    assert (await agent.run(["Compare.", order], budget=Budget(seconds=100), **kept)).status == "deadline"
    result = await agent.run(["Compare.", order], **kept)
    assert (result.output, shown(model.requests[-1]), len(scans)) == ("Equal.", [order, RECEIPT], 1)
    assert (await agent.run(["Compare.", order], **kept)).messages == result.messages
    assert Result[str].model_validate_json(result.model_dump_json()).messages == result.messages
    with pytest.raises(ConfigError, match="different task"):
        await agent.run(["Compare.", RECEIPT], **kept)


@pytest.mark.parametrize("output", [str, list])
async def test_the_text_of_a_plan_that_ends_with_files_names_them(output):
    text = "Both sides:\n[document 1: receipt.pdf]\n[image 1]"
    agent, plan = agent_of(ScriptedBackend()), Plan([Step(id="a", tool=scan)])
    kept = {"run_id": "r", "journal": Memory(), "plan": plan, "output": output}
    result, events = await watch(agent, "Scan it.", **kept)
    assert (result.status, result.steps[0].output) == ("ok", scan())
    assert spoken(events) == result.messages[-1].text == text
    _, again = await watch(agent, "Scan it.", **kept)
    assert spoken(again) == text


async def test_a_saved_conversation_keeps_them():
    model = ScriptedBackend("Still 12 euros.")
    async with agent_of(model).conversation(history=SAVED.read_text(), thinking=False) as chat:
        await say(chat, "And now?")
        assert json.loads(chat.save())["messages"][:2] == json.loads(SAVED.read_text())["messages"]
    assert shown(model.requests[0]) == [RECEIPT]


async def say(chat, utterance):
    async with chat.say(utterance) as turn:
        _ = [event async for event in turn]


async def test_a_conversation_keeps_a_long_pdf_that_its_model_has_room_for():
    model, manual = ScriptedBackend(then="Yes."), Document.from_bytes(pdf(pages=50))
    async with Orchestrator(standard=model.model(window=200_000)).conversation(thinking=False) as chat:
        for utterance in ("Hello.", ["Read this.", manual], *["word " * 20_000] * 8):
            await say(chat, utterance)
        assert len(chat.history) < 20
    assert [shown(each) for each in model.requests[1:]] == [[manual]] * 9


async def test_a_conversation_goes_on_after_a_pdf_that_no_model_takes():
    model = ScriptedBackend("Please type it.")
    async with Orchestrator(standard=model.model(**BLIND)).conversation(thinking=False) as chat:
        with pytest.raises(ModelError, match="not known to read PDFs"):
            await say(chat, ["Read this.", RECEIPT])
        await say(chat, "Did you get it?")
    assert model.requests[0].messages[0].text == "Read this.\n\n[The files attached here could not be read.]"


async def test_background_work_sees_the_document_that_a_tool_gave_the_conversation():
    model = ScriptedBackend(Call("scan"), "Got it.", Call("work_in_background", task="Audit it."), then="Done.")
    async with agent_of(model, tools=[scan]).conversation() as chat:
        await say(chat, "Scan it.")
        await say(chat, "Check it well.")
        await anyio.sleep(5)
    assert shown(next(each for each in model.requests if each.messages[-1].text == "Audit it.")) == [RECEIPT]


async def test_a_tools_pdf_that_cannot_fit_is_left_out_and_the_model_is_told():
    def download() -> list:
        return ["Filed in May.", Document.from_bytes(pdf(pages=100), "report.pdf")]

    model = ScriptedBackend(Call("download"), "It is too long for me.")
    await Orchestrator(standard=model.model(window=100_000), tools=[download]).run("Sum it up.")
    (told,) = tool_results(model.requests[1].messages)
    assert told.text.startswith("Filed in May.")
    assert "do not fit your context window" in told.text
    assert not told.documents


async def test_compaction_keeps_a_document_over_later_talk_and_names_one_that_must_go():
    talk = [Message(role, "word " * 300) for role in ("user", "assistant") * 30]
    manual = Document.from_bytes(pdf(pages=6), "manual.pdf")
    given = [Message("user", "Keep this.", documents=(RECEIPT,)), Message("assistant", "I will.")]
    model = ScriptedBackend(then="ok")
    agent = Orchestrator(standard=model.model(window=12_000))
    await agent.run("Total?", history=[*talk, *given, *talk], plan=False)
    assert shown(model.requests[0]) == [RECEIPT]
    assert len(model.requests[0].messages) < 25
    await agent.run("Why?", history=[*talk, Message("user", documents=(manual,)), *talk[1:], *talk], plan=False)
    assert not shown(model.requests[1])
    assert any("you can no longer see manual.pdf" in each.text for each in model.requests[1].messages)


@pytest.mark.parametrize("data", [pdf(pages=40), packed_pages(40)], ids=["plain", "compressed"])
async def test_a_long_pdf_goes_to_a_model_with_room_for_its_pages(data):
    model = ScriptedBackend(then=lambda request: request.model.id)
    agent = Orchestrator(standard=[model.model("short", window=32_000), model.model("long", window=200_000)])
    document = Document.from_bytes(data)
    assert (document.pages, (await agent.run([document])).output) == (40, "long")


@pytest.mark.parametrize("before", [b"\xef\xbb\xbf", b"\r\n"])
def test_a_pdf_with_a_byte_order_mark_or_a_blank_line_before_it_is_still_a_pdf(before):
    document = Document.from_bytes(before + pdf(pages=3), "receipt")
    assert (document.name, document.pages, document.text) == ("receipt.pdf", 3, None)


def test_openais_file_parts_are_read_and_written():
    part = {"type": "file", "file": {"filename": "receipt.pdf", "file_data": RECEIPT.url}}
    entries = [{"role": "user", "content": [{"type": "text", "text": "Total?"}, part]}]
    assert Message.from_openai(entries) == [Message("user", "Total?", documents=(RECEIPT,))]
    assert Message.to_openai(Message.from_openai(entries)) == entries
    for file, words in (({"file_id": "file-1"}, "file_id"), ({"file_data": "not base64!"}, "must be base64")):
        with pytest.raises(ConfigError, match=words):
            Message.from_openai([{"role": "user", "content": [{"type": "file", "file": file}]}])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Document.from_bytes(b""), "is empty"),
        (lambda: Document.from_bytes(PNG, "scan.png"), "scan.png is not a PDF or UTF-8 text"),
        (lambda: Document.from_bytes(b"PK\x03\x04\x14\x00\x06\x00"), "not a PDF"),
        (lambda: Document.from_bytes(pdf() + bytes(20 * 2**20)), "over 20 MiB"),
        (lambda: Document.from_bytes("report.pdf"), "takes bytes"),
        (lambda: Document.from_file("missing.pdf"), "Cannot read the document missing.pdf"),
        (lambda: Document("report.pdf"), "from_file"),
        (lambda: Image.from_bytes("scan.png"), "takes bytes"),
    ],
)
def test_what_is_no_document_is_refused_with_its_cause(make, words):
    with pytest.raises(ConfigError, match=words):
        make()
