import json
import subprocess
import sys
from importlib.metadata import version

import pytest

MODELS = ("--base-url", "http://127.0.0.1:9/v1", "--fast", "small", "--standard", "large")


@pytest.mark.parametrize("command", ["run", "explain"])
@pytest.mark.parametrize(
    ("arguments", "stdin", "said"),
    [
        ((" ", *MODELS), None, "The task is empty. Say what"),
        (("-", *MODELS), b"", "The task is empty. Say what"),
        (("-", *MODELS), b"\xff\xfeH\x00", "not UTF-8"),
        (("caf\udce9", *MODELS), None, "not UTF-8"),
        (("Hi", *MODELS, "--seconds", "-1"), None, "--seconds is -1.0. Give a number"),
        (("Hi", *MODELS, "--usd", "nan"), None, "--usd is nan. Give a number"),
        (("Hi", *MODELS, "--risk", "5"), None, "from 0 to 1"),
        (("Hi", "--preset", "antropic"), None, "Did you mean 'anthropic'?"),
        (("Hi", *MODELS, "--policy", "adaptiv"), None, "Did you mean 'adaptive'?"),
        (("Hi", *MODELS, "--policy", "absent:policy"), None, "No module named 'absent'"),
        (("Hi", *MODELS, "--route", "fats"), None, "Did you mean 'fast'?"),
        (("Hi", *MODELS, "--planner", ""), None, "The model id is ''"),
        (("Hi", *MODELS[:2]), None, "Name one with --standard"),
        (("Hi", "--standard", "large", "--base-url", "127.0.0.1:9"), None, "must start with http://"),
    ],
)
def test_bad_input_is_one_line_that_names_the_fix(invoke, command, arguments, stdin, said):
    ended = invoke(command, *arguments, stdin=stdin)
    assert (ended.status, ended.out) == (2, "")
    [line] = ended.err.splitlines()
    assert line.startswith("gearshift: ") and said in line


def test_a_missing_key_is_named(invoke):
    ended = invoke("run", "Hi", "--preset", "groq")
    assert ended.status == 2
    assert "Set GROQ_API_KEY" in ended.err.splitlines()[-1]


def test_with_no_model_named_a_key_picks_the_preset(invoke, monkeypatch, tmp_path):
    monkeypatch.setenv("GROQ_API_KEY", "unused")
    (tmp_path / "telling.py").write_text(
        "from gearshift import Decision\ndef policy(context):\n    return Decision('fast', context.tiers['fast'][0].id)"
    )
    assert "Why fast: groq/" in invoke("explain", "Hi", "--policy", "telling:policy").out


def test_explain_shows_the_choice_above_the_alternatives(invoke):
    decision = json.loads(invoke("explain", "Hi", *MODELS, "--json").out)
    ended = invoke("explain", "Hi", *MODELS)
    header, chosen, *others = ended.out.splitlines()
    assert ended.status == 0
    assert header.split() == ["route", "seconds", "cost", "wrong", "late"]
    assert chosen.startswith(decision["route"]["tier"]) and chosen.endswith("chosen")
    assert f"~{decision['forecast']['p_wrong']:.1%}" in chosen
    assert others.index("") == len(decision["alternatives"]) > 0
    assert decision["reason"] in others[-1]


def test_the_budget_reaches_the_policy(invoke, tmp_path):
    (tmp_path / "echoing.py").write_text(
        "from gearshift import Decision\ndef policy(context):\n    return Decision('fast', repr(context.budget))"
    )
    budget = ("--seconds", "7", "--risk", "0.25", "--usd", "3")
    out = invoke("explain", "Hi", "--preset", "groq", *budget, "--policy", "echoing:policy").out
    assert "seconds=7.0" in out and "risk=0.25" in out and "usd=3.0" in out


def test_version(invoke):
    assert invoke("--version").out == f"gearshift {version('gearshift')}\n"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "gearshift_adapters.cli", "run", "--help"]
    ended = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert "--preset" in ended.stdout and "typer" in imported
    assert not imported & {"gearshift", "aiohttp", "litellm", "rich", "asyncio"}
