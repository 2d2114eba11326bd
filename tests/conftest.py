import signal

import pytest

from gearshift_adapters.models.providers import PROVIDERS

pytest.register_assert_rewrite("tests.support")
# A shell's background jobs ignore Ctrl-C, and so would the commands that tests start and then interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def user_state(monkeypatch, tmp_path_factory):
    """Stands in for the user's state and config folders, here and in the commands that a test starts."""
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("XDG_STATE_HOME", str(folder))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
    return folder / "gearshift"


@pytest.fixture(autouse=True)
def no_provider_settings(monkeypatch):
    """Without a key, a hosted model fails its warm-up before any connection is opened."""
    for provider in PROVIDERS.values():
        for name in (*provider.key_variables, *provider.url_variables, *provider.header_variables):
            monkeypatch.delenv(name, raising=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Some tests log names that are not UTF-8, which pytest cannot send between its processes."""
    report = yield
    report.sections = [(name, text.encode(errors="backslashreplace").decode()) for name, text in report.sections]
    return report
