"""The page, in headless Chromium."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect
from tests.core.telemetry import workloads
from tests.provider import Provider

from gearshift import Plan, Step

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

pytestmark = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="No browser: install chromium.")


@pytest.fixture
async def page():
    assert CHROMIUM, "CI must install chromium."
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # Chromium's sandbox does not start as root
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS, chromium_sandbox=not is_root)
        yield await browser.new_page(viewport={"width": 1200, "height": 1000})
        await browser.close()


@pytest.fixture
def show(page, report):
    """Opens a report, and returns a list that gains every request, error and console message after the page's own."""
    noise = []
    page.on("request", lambda request: request.is_navigation_request() or noise.append(request.url))
    page.on("pageerror", lambda error: noise.append(error.message))
    page.on("console", lambda message: noise.append(message.text))

    async def show(*traces):
        report(*traces, "--html", "page.html")
        await page.goto(Path("page.html").absolute().as_uri())
        return noise

    return show


async def test_the_timeline_zooms_and_marks_the_critical_path(page, show, record):
    noise = await show(record(workloads.two_chains))
    act = page.get_by_role("option").filter(has_text="act")  # from 4 s to 5 s, of 9

    async def measure(side):
        return await act.locator(".bar.tool").evaluate(f"bar => bar.getBoundingClientRect().{side}")

    whole = await measure("width")
    await page.get_by_label("Zoom in").click()
    assert await measure("width") == pytest.approx(2 * whole, rel=0.01)
    await page.get_by_role("listbox").press("+")
    assert await measure("width") == pytest.approx(4 * whole, rel=0.01)
    left = await measure("left")
    await page.keyboard.press("ArrowLeft")
    assert await measure("left") > left + 50
    await page.keyboard.press("0")
    assert await measure("width") == whole

    box = await act.locator(".bar.tool").bounding_box()
    await page.mouse.move(box["x"], box["y"] + 2)
    await page.keyboard.down("Control")
    await page.mouse.wheel(0, -200)
    await page.keyboard.up("Control")
    await page.wait_for_function(
        f"() => [...document.querySelectorAll('.bar.tool')].at(-1).offsetWidth > {1.9 * whole}"
    )
    assert await measure("left") == pytest.approx(box["x"], abs=2)
    await page.mouse.down()
    await page.mouse.move(box["x"] - 60, box["y"] + 2)
    await page.mouse.up()
    assert await measure("left") == pytest.approx(box["x"] - 60, abs=2)
    await expect(page.locator("#detail")).to_contain_text("tool act: ok, 1.00 s")

    await page.get_by_role("button", name="Fit").click()
    await expect(act.locator(".path")).to_have_count(0)
    await expect(page.locator("[role=option]:has(.bar.silent):has(.path)")).to_have_count(3)
    await page.get_by_label("Critical path only").check()
    await expect(act).to_have_count(0)
    assert not noise


async def test_the_plan_and_the_decisions_lead_to_the_timeline(page, show, record):
    noise = await show(record(workloads.streamed_plan))
    assert await page.locator("#plan title").all_text_contents() == [
        "plan",
        "a, after plan",
        "b, after plan",
        "c, after plan",
        "d, after a, b, c",
    ]
    await expect(page.locator("#plan .edge")).to_have_count(6)
    await page.locator("#plan a").last.press("Enter")
    await expect(page.locator("#detail")).to_contain_text("step d: ok")
    await expect(page.get_by_role("listbox")).to_be_focused()

    decision = page.locator("#routing tbody tr").first
    forecast, actual, *_, ending = await decision.locator("td").all_inner_texts()
    assert forecast.endswith("s") and actual.endswith(" s") and forecast != actual and ending == "ok"
    await expect(decision).to_contain_text("pinned")

    backgrounds = set()
    for scheme in ("light", "dark"):
        await page.emulate_media(color_scheme=scheme)
        backgrounds.add(await page.evaluate("() => getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2 and not noise


async def test_hostile_text_stays_text_and_no_request_leaves(page, show, trace_saying):
    async with Provider() as server:
        text = f"</script></title>\"'><img src={server.url} onerror=alert(1)>{{{{7*7}}}}<!--"
        noise = await show(trace_saying(text))
        await page.get_by_role("listbox").press("Home")
        await expect(page.locator("#detail pre")).to_contain_text("<img src=")
        await page.keyboard.press("End")
        for part in ("#detail", "#rows", "#plan", "#routing small", ".tables", "#changes"):
            await expect(page.locator(part)).to_contain_text(text)
        assert await page.locator("img").count() == 0 and await page.locator("script").count() == 2
        assert not noise

        # Were anything to get in, the page's policy would stop it.
        blocked = await page.evaluate(
            """url => new Promise(done => {
                addEventListener("securitypolicyviolation", event => done(event.effectiveDirective));
                fetch(url, {mode: "no-cors"}).then(() => done("fetched"), () => {});
            })""",
            server.url,
        )
        assert blocked == "connect-src"


async def test_ten_thousand_spans_are_drawn_a_screenful_at_a_time(page, show, long_trace):
    noise = await show(long_trace)
    await page.get_by_role("listbox").press("End")
    await expect(page.get_by_role("option", selected=True)).to_contain_text("model-9997")
    await expect(page.get_by_role("option", selected=True)).to_be_in_viewport()
    assert await page.get_by_role("option").count() < 100 and not noise


async def test_many_runs_are_summed_up(page, show, record):
    noise = await show(record(workloads.escalation, "a.json"), record(workloads.serial_loop, "b.json"))
    text = " ".join((await page.locator("main").inner_text()).split())
    assert "p50 p95 p99 most wall 10.0 s 19.0 s 19.0 s" in text and "1 of 2 routed steps (50%)" in text
    assert "cascade(fast, standard) 1 100% 100% 10.0 s $0.000" in text and not noise


async def test_the_graph_shows_a_fan_out_as_one_step_with_its_progress(page, show, record):
    def fan_out(world):
        steps = [
            Step(id="found", tool="read", args={"seconds": 1}),
            Step(id="pages", tool="read", args={"seconds": "${item}"}, each=[1, 2, "never", 3], needs=["found"]),
        ]
        return world.run("done", plan=Plan(steps))

    noise = await show(record(fan_out))
    await expect(page.locator("a:has(> svg)")).to_contain_text(["found", "3 of 4"])
    await expect(page.locator("a:has(> svg)")).to_have_count(2)
    assert not noise
