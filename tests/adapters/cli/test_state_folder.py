"""Every command finds the folder of `--state` in the same way."""

from pathlib import Path

import pytest
from tests.provider import Answer, Call

RECORDING = Path(__file__).parents[1] / "evaluation/fixtures/recording-v1.jsonl"


@pytest.fixture
def home(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("HOME", str(home := tmp_path_factory.mktemp("home")))
    return home


def test_eval_expands_a_tilde(invoke, home):
    Path("tasks.csv").write_text("task,answer\n" + "".join(f"Double {n}.,{2 * n}\n" for n in range(1, 5)))
    assert invoke("eval", "tasks.csv", "--replay", str(RECORDING), "--seed", "--state", "~/x").status == 0
    assert (home / "x/learning.sqlite").exists() and not Path("~").exists()


async def test_code_keeps_its_patch_there(gearshift, provider, models, home):
    Path("f").write_text("bug\n")
    provider.play(Answer(calls=[Call("write_file", {"path": "f", "text": "worse\n"})]), *["Done."] * 5)
    await gearshift("code", "Fix it.", *models, "--route", "standard", "--test", "grep fixed f", "--state", "~/x")
    (patch,) = home.glob("x/patches/*.patch")
    assert "+worse" in patch.read_text()
