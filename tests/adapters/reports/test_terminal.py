import json
import math
import re
from pathlib import Path

import pytest
from rich.cells import cell_len
from tests.core.telemetry import workloads
from tests.support import agent_of

from gearshift import Budget, Cascade, Ensemble, Specialist
from gearshift.testing import Call, ScriptedBackend


def flat(text):
    return " ".join(text.split())


def advice(ended):
    return flat(ended.stdout.split("What would save most")[1])


def timeline(ended):
    return ended.stdout.split("Timeline\n")[1].split("\n\n")[0].splitlines()[1:-1]


def mostly_tools(world):
    return world.run(world.loop([Call("act", seconds=7)], seconds=1.5))


def test_a_run_that_is_mostly_tools_gains_little_from_a_faster_model(record, report):
    ended = report(record(mostly_tools))
    text = flat(ended.stdout)
    assert "A faster model would help a little. Models twice as fast would save 15% of the time" in text
    assert "inference 3.00 s 30%" in text and "tools 7.00 s 70%" in text
    assert "first token generation standard 2 3.00 s 3.00 s 750 ms 2.25 s" in text
    assert "all models 10.0 s 8.50 s 7.50 s 7.00 s" in text
    assert advice(ended) == (
        '1. Make the tool "act" twice as fast: saves 3.50 s (35%). '
        '2. Make the model "standard" twice as fast: saves 1.50 s (15%).'
    )


def test_a_busy_model_off_the_critical_path_is_not_worth_speeding_up(write, report):
    ended = report(
        write(
            (None, "run", "run", 0, 10, {}),
            (0, "step", "think", 0, 9, {}),
            (1, "model", "large", 0, 9, {"first_token": 3}),
            (0, "step", "fetch", 0, 10, {}),
            (3, "tool", "download", 0, 10, {}),
        )
    )
    assert "A faster model would hardly help." in ended.stdout
    assert "parallelism 1.90 (19.0 s busy in 10.0 s)" in flat(ended.stdout)
    assert advice(ended) == '1. Make the tool "download" twice as fast: saves 1.00 s (10%).'
    think, large, fetch, download = timeline(ended)
    assert [line[0] for line in (think, large, fetch, download)] == [" ", " ", "*", "*"]
    assert large.count("█") / large.count("░") == pytest.approx(2, abs=0.2)
    assert (large.count("█") + large.count("░")) / download.count("═") == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize(
    ("workload", "change"),
    [
        (workloads.escalation, "skipping the attempts before it: saves 3.00 s (30%)"),
        (workloads.queued_steps, "(raise the model's concurrency): saves 4.00 s (50%)"),
        (workloads.capped_tools, "(raise Limits.concurrent_tools): saves 2.70 s (35%)"),
        (workloads.retry, "1. Avoid failed model calls"),
    ],
)
def test_waits_and_false_starts_are_advised_against(record, report, workload, change):
    assert change in advice(report(record(workload)))


@pytest.mark.parametrize(("model", "advised"), [("groq/small", True), ("local/small", False)])
def test_a_queue_for_the_processor_is_not_advised_against(write, report, model, advised):
    spans = (0, "wait", "queue", 0, 8, {"attributes": {"model": model}}), (0, "model", model, 8, 10, {})
    assert ("concurrency" in advice(report(write((None, "run", "run", 0, 10, {}), *spans)))) == advised


def test_waste_is_given_in_seconds_and_dollars(record, report):
    assert re.search(r"rejected answers 2 3.00 s \$0.000\d+", flat(report(record(workloads.escalation)).stdout))


@pytest.mark.parametrize("seed", range(8))
def test_random_runs_fit_80_columns(record, report, seed):
    ended = report(record(lambda _: workloads.random_run(seed)))
    assert max(map(cell_len, ended.stdout.splitlines())) <= 80
    assert any(line.startswith("*") for line in timeline(ended))


def test_ten_thousand_spans_make_a_short_report_that_shows_the_slow_one(long_trace, report):
    ended = report(long_trace)
    lines = timeline(ended)
    assert len(ended.stdout.splitlines()) < 100
    assert any("slow" in line and "═" * 15 in line for line in lines)
    assert len(lines) - 1 + int(re.search(r"\+ ([\d,]+) more", lines[-1])[1].replace(",", "")) == 9_999
    assert advice(ended).startswith('1. Make the tool "slow"')


def test_a_terminal_without_unicode_gets_ascii_bars(record, report):
    ended = report(record(mostly_tools), charset="ascii")
    assert "=====" in ended.stdout and ":####" in ended.stdout


def test_many_runs_give_percentiles_and_deadline_hits(write, report):
    Path("runs").mkdir()
    for n in range(1, 101):
        run = {"budget_seconds": 95 if n > 50 else None, "outcome": "deadline" if n > 95 else "ok"}
        spans = (0, "model", "m", 0, n / 4, {"usd": n / 100}), (0, "tool", "t", n / 4, n, {})
        write((None, "run", "run", 0, n, {"attributes": run}), *spans, name=f"runs/{n}.json")
    text = flat(report("runs", "runs/../runs/7.json").stdout)
    assert text.startswith("100 runs status 95 ok, 5 deadline")
    assert "wall 50.0 s 95.0 s 99.0 s 100.0 s" in text and "cost $0.5000 $0.9500 $0.9900 $1.00" in text
    assert "5 of 50 runs with a deadline ran out of time (10%)" in text
    assert "tools to inference 75% to 25%" in text
    assert "trace status wall runs/100.json deadline 100.0 s" in text


def test_escalations_and_cost_are_counted_by_route(record, report):
    def first_rung(world):
        return world.run(world.turn(), fast=world.turn(), route=Cascade("fast", "standard"))

    def two_rounds(world):
        answers = map(str, range(99))
        return world.run(lambda _: world.turn(next(answers)), route=Ensemble(drafts=2, rounds=2))

    def late(world):
        return world.run(world.turn(seconds=9), budget=Budget(seconds=2))

    runs = workloads.escalation, first_rung, two_rounds, late
    text = flat(report(*(record(each, f"{each.__name__}.json") for each in runs)).stdout)
    assert "escalations 1 of 4 routed steps (25%)" in text
    assert "1 of 1 run with a deadline ran out of time" in text and "counts only as far as it got" in text
    mean, total = re.search(r"cascade\(fast, standard\) 2 100% 50% 5.50 s \$(\S+) \$(\S+)", text).groups()
    assert float(total) == pytest.approx(2 * float(mean), rel=0.1) and float(mean) > 0


def test_a_step_that_is_routed_again_has_escalated_once(write, report):
    spans = [
        (None, "run", "run", 0, 5, {}),
        (0, "step", "s", 0, 5, {}),
        (1, "route", "fast", 0, 1, {"attributes": {"outcome": "check_failed"}}),
        (1, "route", "standard", 1, 5, {}),
    ]
    assert "2 of 2 routed steps" in report(write(*spans, name="a.json"), write(*spans, name="b.json")).stdout


def test_text_stays_text(trace_saying, report):
    out = report(trace_saying("[red]\x1b[2J\u202e\n:x:")).stdout
    assert r"[red]\x1b[2J\u202e :x:" in out and not re.search("[\x1b\u202e]", out)


def test_long_and_wide_names_fit_80_columns(trace_saying, report):
    assert max(map(cell_len, report(trace_saying("模型" * 5_000)).stdout.splitlines())) <= 80


@pytest.mark.parametrize(
    "odd",
    [None, True, "text", -1, pytest.param(10**400, id="huge"), math.nan, math.inf, [[]], {"seconds": [], "usd": "x"}],
)
def test_attributes_may_be_of_any_type(write, report, odd):
    names = ("reason", "forecast", "budget_seconds", "purpose", "passed", "chosen", "timed_out", "lane", "fault")
    fields = {"attributes": dict.fromkeys(names, odd)}
    figures = {"usd": odd, "first_token": odd} if isinstance(odd, float) else {}
    kinds = enumerate(("step", "route", "attempt", "model"))
    spans = [(None, "run", "run", 0, 2, fields), *((n, kind, "x", 0, 2, fields | figures) for n, kind in kinds)]
    files = write(*spans, name="a.json"), write(*spans, name="b.json", started_at=1e18)
    for given in (files[1:], files):
        out = report(*given).stdout
        assert f"inference {2 * len(given)}.00 s 100%" in flat(out) and not re.search(r"\b(nan|inf)\b", out)
        report(*given, "--html", "page.html")
        assert "<b>100%</b>" in Path("page.html").read_text("utf-8")


def test_a_run_that_did_nothing(write, report):
    ended = report(write((None, "run", "run", 0, 0, {})))
    assert "No model was called." in ended.stdout and advice(ended).startswith("No single change")


def test_bad_files_are_named_and_the_rest_reported(record, report):
    whole = Path(record(mostly_tools)).read_text()
    Path("cut.json").write_text(whole[:300])
    Path("other.json").write_text("{}")
    Path("newer.json").write_text(json.dumps(json.loads(whole) | {"version": 99}))
    Path("empty").mkdir()
    ended = report(".", "gone\x1b[2J.json", "empty", status=2)
    assert "tools 7.00 s 70%" in flat(ended.stdout)
    for cause in (
        "cut.json is truncated",
        "other.json is not a",
        "newer.json is a newer",
        r"gone\x1b[2J",
        "empty holds",
    ):
        assert cause in ended.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "No run is kept"),
        (("--html", "trace.json"), "could overwrite a trace"),
        (("trace.json", "--html", "nowhere/page.html"), "Cannot write nowhere/page.html"),
        (("trace.json", "--last", "2"), "either"),
    ],
)
def test_bad_arguments_name_their_cause_and_lose_nothing(record, report, arguments, cause):
    before = Path(record(mostly_tools)).read_text()
    assert cause in report(*arguments, status=2).stderr
    assert Path("trace.json").read_text() == before


def test_a_nested_runs_own_trace_is_not_counted_beside_its_parents(tmp_path, report):
    (folder := tmp_path / "traces").mkdir()

    async def find() -> None:
        (await agent_of(ScriptedBackend("Lima.")).run("Where?")).trace.save(folder / "inner.json")

    agent_of(ScriptedBackend(Call("find"), "Lima."), tools=[find]).run_sync("Go.").trace.save(folder / "outer.json")

    assert report(folder).stdout == report(folder / "outer.json").stdout != report(folder / "inner.json").stdout


def test_a_hand_off_to_a_specialist_is_neither_a_failure_nor_an_escalation(report, monkeypatch):
    for name in ("a.json", "b.json"):
        billing = Specialist("Refunds.", handoff=True)
        agent = agent_of(ScriptedBackend(Call("transfer_to_billing"), "Refunded."), specialists={"billing": billing})
        agent.run_sync("Refund me.").trace.save(name)

    both = flat(report("a.json", "b.json").stdout)
    assert "escalations 0 of 2" in both and "hand-offs 2" in both and "hand-overs" not in both

    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("FORCE_COLOR", "1")
    coloured = report("a.json").stdout
    assert "\x1b[2m handed off" in coloured and "\x1b[31m" not in coloured
