import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from tests.core.strategies.jobs import Files, worker

from gearshift import Budget, ConfigError, Orchestrator, Prior, Single
from gearshift.testing import ScriptedBackend

PLUGIN = Path(__file__).parents[2] / "examples" / "policy_plugin"


async def test_the_example_policy_is_found_by_its_entry_point_once_installed(tmp_path, monkeypatch):
    backend = ScriptedBackend(then="hello")
    tiers = {
        "fast": backend.model("small", price=(0.1, 0.5), prior=Prior(error_rate=0.12)),
        "standard": backend.model("large", price=(2, 10), prior=Prior(error_rate=0.02)),
    }
    with pytest.raises(ConfigError, match="Unknown policy 'thrifty'"):
        Orchestrator(**tiers, policy="thrifty")

    source = shutil.copytree(PLUGIN, tmp_path / "source")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=source, check=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    monkeypatch.syspath_prepend(tmp_path / "site")

    agent = Orchestrator(**tiers, policy="thrifty")
    relaxed = (await agent.run("Name a colour", budget=Budget(risk=0.4))).steps[0].decision
    assert (relaxed.route, "cheapest" in relaxed.reason) == (Single("fast"), True)
    assert (await agent.explain("Name a colour", budget=Budget(risk=0.06))).route == Single("standard")


async def test_the_example_that_routes_by_turn_gives_repetition_to_the_fast_model(monkeypatch):
    monkeypatch.syspath_prepend(PLUGIN)
    tiers = {
        "fast": worker(5, seconds=0).model("f", price=(1, 1)),
        "standard": worker(5, seconds=0).model("s", price=(9, 9)),
    }
    result = await Orchestrator(**tiers, workspace=Files(), policy="gearshift_by_turn:ByTurn").run("Go.", plan=False)

    assert "".join(each.model for each in result.messages if each.model) == "sssfff"
