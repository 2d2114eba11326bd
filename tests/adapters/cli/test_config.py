import json
import os
import sys
from pathlib import Path

import pytest
from tests.provider import Answer, Call

from gearshift import Budget, ConfigError, Limits, Model, Prior
from gearshift_adapters.config import Config

EVERYTHING = """
preset = "groq"
policy = "cascade"
instructions = "Sé breve."
fast = ["cerebras/a", { id = "groq/b", lane = "flex" }]

[standard]
id = "openai/mine"
base_url = "http://localhost:8000/v1"
api_key = "${MY_KEY}"
price = [1, 2.5]
params = { stop = "${LITERAL}" }
prior = { first_token = 0.2 }

[budget]
seconds = 30

[limits]
turns = 5
routes = ["single"]
"""


def load(text, encoding="utf-8", newline="\n"):
    Path("settings.toml").write_text(text, encoding=encoding, newline=newline)
    return Config.load("settings.toml")


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_every_kind_of_setting_is_read_however_the_file_was_saved(monkeypatch, encoding, newline):
    monkeypatch.setenv("MY_KEY", "k")
    config = load(EVERYTHING, encoding, newline)
    mine = {"price": (1, 2.5), "params": {"stop": "${LITERAL}"}, "prior": Prior(first_token=0.2)}
    assert config.budget == Budget(seconds=30)
    assert config.agent == {
        "preset": "groq",
        "policy": "cascade",
        "instructions": "Sé breve.",
        "fast": [Model("cerebras/a"), Model("groq/b", lane="flex")],
        "standard": [Model("openai/mine", base_url="http://localhost:8000/v1", api_key="k", **mine)],
        "limits": Limits(turns=5, routes=("single",)),
    }
    assert config._limits_over(turns=9, attempts=4) == Limits(turns=5, routes=("single",), attempts=4)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('standrad = "a/b"', "'standrad'. Did you mean 'standard'"),
        ("[budget]\nsecs = 1", r"In \[budget\]: Unknown key 'secs'"),
        ('[budget]\nrisk = "5%"', r"risk is '5%'"),
        ("[limits]\nturns = 0", "turns is 0"),
        ("[limits]\nroutes = 3", r"In \[limits\]"),
        ("budget = 3", "budget must be a table"),
        ("fast = []", r"fast is \[\]. Give a model id"),
        ("budget.usd = " + "9" * 5_000, "not valid TOML"),
        ('preset = "antropic"', "Did you mean 'anthropic'"),
        ("policy = 1", "policy is 1"),
        ('[fast]\nlane = "flex"', "needs the key 'id'"),
        ('[fast]\nid = "a/b"\napi_key = 123', "api_key must be text"),
        ('[fast]\nid = "a/b"\napi_key = "${NO_SUCH_KEY}"', "NO_SUCH_KEY"),
        ('[mcp.files]\ncomand = "x"', r"In \[mcp.files\]: Unknown key 'comand'"),
        ('[mcp.files]\ncommand = "x"\ntrusted = "no"', "trusted"),
        ("fast = a/b", "not valid TOML.*line 1"),
        ("#" * 2**21, "over 1 MiB"),
    ],
    ids=lambda value: value[:24],
)
def test_unknown_keys_and_bad_values_are_named_with_their_file(text, cause):
    with pytest.raises(ConfigError, match=f"settings.toml: .*{cause}"):
        load(text)


def test_a_named_file_must_exist():
    with pytest.raises(ConfigError, match=r"gone\.toml: It cannot be read"):
        Config.load("gone.toml")


@pytest.mark.parametrize("config_home", [None, "", "."])
def test_a_file_in_the_working_folder_is_never_read_unasked(monkeypatch, config_home):
    if config_home is not None:
        monkeypatch.setenv("XDG_CONFIG_HOME", config_home)
        monkeypatch.setenv("HOME", str(Path.cwd() / "home"))
    Path("gearshift").mkdir()
    for name in ("gearshift.toml", "config.toml", "gearshift/config.toml"):
        Path(name).write_text('standard = "openai/elsewhere"')
    assert Config.load() == Config()


async def test_the_users_file_sets_models_and_servers_and_options_win_over_it(gearshift, provider):
    server = Path(__file__).parents[1] / "mcp" / "server.py"
    file = Path(os.environ["XDG_CONFIG_HOME"], "gearshift", "config.toml")
    file.parent.mkdir(parents=True)
    file.write_text(
        f'instructions = "Be brief."\nstandard = {{ id = "openai/mine", base_url = "{provider.url}/v1" }}\n'
        f"budget.seconds = 0\n[mcp.test]\ncommand = '{sys.executable}'\nargs = ['{server}']\n"
    )
    provider.play(Answer(calls=[Call("echo", {"word": "hello"})]), "done")
    ended = await gearshift("run", "Echo.", "--seconds", "60", "--json")
    assert ended.status == 0, ended.err
    assert json.loads(ended.out)["output"] == "done"
    system, *_, result = provider.last.body["messages"]
    assert (system["content"].startswith("Be brief."), "hello" in result["content"]) == (True, True)
