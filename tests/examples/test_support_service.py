"""The support service as a process of its own, with its page in headless Chromium."""

import asyncio
import json
import os
import re
import sqlite3
import sys
from contextlib import asynccontextmanager, closing
from pathlib import Path

import aiohttp
from playwright.async_api import expect
from tests.adapters.reports.test_page import page, pytestmark  # noqa: F401
from tests.documents import PNG, pdf
from tests.provider import Answer, Call, Failure, Provider

ROOT = Path(__file__).parents[2]
MARKUP = '<img src=x onerror="window.ran = 1"></p><script>window.ran = 1</script>\n\n**Hello**'


@asynccontextmanager
async def serving(state, **environment):
    """Gives the service's address, and ends it with SIGKILL."""
    environment = {**os.environ, "SUPPORT_STATE": str(state), "SUPPORT_PORT": "0", "SUPPORT_PRESET": "", **environment}
    command = sys.executable, "-m", "examples.support_service.app"
    server = await asyncio.create_subprocess_exec(*command, cwd=ROOT, env=environment, stderr=asyncio.subprocess.PIPE)
    try:
        log = b""
        while not (address := re.search(rb"http://127\.0\.0\.1:\d+", log)):
            log += (line := await server.stderr.readline())
            assert line, log.decode()
        yield address[0].decode()
    finally:
        server.kill()
        assert b"Traceback" not in (await server.communicate())[1]


async def request(user, url, **body):
    async with aiohttp.request("POST" if body else "GET", url, cookies=user and {"user": user}, **body) as response:
        return response.status, await response.text()


def refunded(state):
    with closing(sqlite3.connect(state / "shop.db")) as database:
        return [cents for (cents,) in database.execute("SELECT refunded FROM orders ORDER BY id")]


async def ask(tab, question):
    await tab.get_by_label("Question").fill(question)
    await tab.get_by_role("button", name="Send").click()


async def test_with_no_key_a_refund_outlives_a_killed_server_and_happens_once(page, tmp_path):  # noqa: F811
    replies = page.locator(".reply")
    async with serving(tmp_path) as url:
        await page.goto(url)
        await ask(page, "Show my orders")
        await expect(replies.last).to_contain_text("kettle")
        await expect(replies.last).not_to_contain_text("desk lamp")
        await ask(page, "Refund $5 of order 1")
        await expect(replies.last).to_contain_text("has to approve")
        await request("customer-2", f"{url}/chat", data={"question": "Refund $5 of order 2"})
    assert refunded(tmp_path) == [0, 0, 0]

    async with serving(tmp_path) as url:
        waiting = json.loads((await request("staff", f"{url}/approvals"))[1])
        own, others = (f"{url}/approvals/{each['run_id']}/{each['call']['id']}" for each in waiting)
        yes = {"json": {"approved": True}}
        assert [(await request(user, own, **yes))[0] for user in (None, "customer-1")] == [401, 403]
        assert (await request("staff", others, **yes))[0] == 200

        await page.goto(url)
        await page.get_by_label("Signed in as").select_option("staff")
        await expect(page.locator("#log")).to_contain_text('customer-1: refund {"order_id":1,"cents":500}')
        await page.get_by_role("button", name="Approve").click()
        await asyncio.gather(*(request("staff", own, **yes) for _ in range(2)))
        await expect(page.get_by_label("Signed in as")).to_be_enabled()
        assert (await request("staff", own, **yes))[0] == 200
        await page.get_by_label("Signed in as").select_option("customer-1")
        await expect(replies.last).to_have_text("Refunded 500 cents of order 1.")
    assert refunded(tmp_path) == [500, 0, 0]


async def test_with_a_provider_a_pdf_is_sent_text_stays_text_and_a_closed_tab_hangs_up(page, tmp_path):  # noqa: F811
    def respond(exchange):
        said = json.dumps(exchange.body["messages"][-1])
        if "Keep going" in said:
            return Answer(['{"message": "', MARKUP.replace('"', "'").replace("\n", " ")], fault="stall", after=2)
        if "Fail" in said:
            return Failure(400, "The operator's account is closed.")
        if "Read this" in said:
            return Answer(calls=[Call("list_orders")])
        return json.dumps({"message": MARKUP})

    async with Provider(respond=respond) as provider:
        models = {"SUPPORT_PRESET": "anthropic", "ANTHROPIC_API_BASE": provider.url, "ANTHROPIC_API_KEY": "sk-loopback"}
        async with serving(tmp_path, **models) as url:
            await page.goto(url)
            for name, data in (("scan.pdf", PNG), ("receipt.pdf", pdf())):
                file = {"name": name, "mimeType": "application/pdf", "buffer": data}
                await page.get_by_label("Attachment").set_input_files(file)
                await ask(page, "Read this")
                if data is PNG:
                    await expect(page.get_by_role("alert")).to_contain_text("scan.pdf is not a PDF")
            await expect(page.locator(".reply")).to_have_text(MARKUP)
            assert all('"title": "receipt.pdf"' in json.dumps(each.body) for each in provider.exchanges)

            await expect(page.get_by_label("Question")).to_be_focused()

            await page.get_by_label("Attachment").set_input_files(file | {"name": "refused.pdf"})
            await ask(page, "Fail")
            await expect(page.locator(".reply").last).to_have_text("Sorry, I could not finish that.")

            before = len(provider.exchanges)
            await ask(page, "Keep going")
            await expect(page.locator(".draft")).to_contain_text("<script>")
            assert re.findall(r'"title": "(\w+\.pdf)"', json.dumps(provider.last.body)) == ["receipt.pdf"]
            assert await page.evaluate("[window.ran, document.querySelector('#log img, #log script')]") == [None, None]
            assert not all(each.disconnected.is_set() for each in provider.exchanges[before:])
            await page.close()
            async with asyncio.timeout(5):
                for exchange in provider.exchanges[before:]:
                    await exchange.disconnected.wait()
            assert len(json.loads((await request("customer-1", f"{url}/chat"))[1])) == 2
