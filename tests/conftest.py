import pytest

pytest.register_assert_rewrite("tests.support")


@pytest.fixture(autouse=True)
def user_state(monkeypatch, tmp_path_factory):
    """Stands in for the user's state and config folders, here and in the commands that a test starts."""
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("XDG_STATE_HOME", str(folder))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
    return folder / "gearshift"
