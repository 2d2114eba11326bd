import sys
import tempfile

import pytest
from tests.adapters.coding.helpers import finish_removals
from typer.testing import CliRunner

from gearshift_adapters.cli.app import build
from gearshift_adapters.coding import Workspace


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Where forks live. Every test must leave it empty."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    finish_removals()
    assert not list(folder.glob("gearshift-*"))


@pytest.fixture
def root(tmp_path):
    (tmp_path / "my project").mkdir()
    return tmp_path / "my project"


@pytest.fixture
def workspace(root):
    return Workspace(root)


@pytest.fixture
def code(root, tmp_path, monkeypatch):
    """Runs `gearshift code` in this process, in `root`, with scripted backends as its tiers."""
    monkeypatch.chdir(root)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))

    def code(*arguments, **backends):
        tiers = {tier: backend.model(tier) for tier, backend in backends.items()}
        monkeypatch.setattr("gearshift_adapters.models.presets.load", lambda name: tiers)
        command = ["code", *arguments, "--preset", "openai", "--state", str(tmp_path / "state")]
        return CliRunner().invoke(build(), command, catch_exceptions=False)

    return code
