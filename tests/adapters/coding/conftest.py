import tempfile

import pytest
from tests.adapters.coding.helpers import finish_removals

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
