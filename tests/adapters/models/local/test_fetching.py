import asyncio
import subprocess
import sys

import pytest

from gearshift.errors import ConfigError
from gearshift.types.model import Model
from gearshift_adapters.models.local import LocalBackend, preset
from gearshift_adapters.models.local.catalog import locate

QWEN = Model("local/qwen3-0.6b")


def local_preset():
    """In a new process, since the hub's client reads HF_ENDPOINT on import."""
    code = "from gearshift_adapters.models.local import preset; print(*(m.id for m in preset('local').values()))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    return done.stdout.split(), done.stderr


def cached(tmp_path):
    return sorted(path.name for path in (tmp_path / "cache").glob("*/*/*") if path.suffix != ".lock")


def test_a_refusing_hub_falls_back_with_one_line(hub):
    hub.status = 403
    models, said = local_preset()
    assert models == ["local/smollm2-360m", "local/smollm2-1.7b", "local/smollm2-1.7b"]
    assert said.count("\n") == 1
    assert "403" in said
    assert "local-tiny" in said


def test_a_willing_hub_gives_qwen(hub):
    assert local_preset() == (["local/qwen3-0.6b", "local/qwen3-4b", "local/qwen3-4b"], "")


def test_cached_models_do_not_need_the_hub(hub):
    hub.status = 403
    locate(QWEN.id).path.parent.mkdir(parents=True)
    for name in (QWEN.id, "local/qwen3-4b"):
        locate(name).path.touch()
    assert local_preset() == (["local/qwen3-0.6b", "local/qwen3-4b", "local/qwen3-4b"], "")


async def test_a_refused_download_names_the_cause(hub, backend, tmp_path):
    hub.status = 403
    with pytest.raises(ConfigError, match=r"Cannot fetch local/qwen3-0\.6b.*403"):
        await backend.warm(QWEN)
    assert cached(tmp_path) == []


async def test_cancelling_a_download_leaves_nothing(hub, backend, tmp_path):
    hub.flowing.clear()
    warming = asyncio.create_task(backend.warm(QWEN))
    assert await asyncio.to_thread(hub.downloading.wait, 60)
    assert cached(tmp_path) == ["qwen3-0.6b.partial"]
    warming.cancel()
    with pytest.raises(asyncio.CancelledError):
        await warming
    assert cached(tmp_path) == []


async def test_two_processes_download_once(hub, backend, tmp_path):
    other = LocalBackend()
    failures = await asyncio.gather(backend.warm(QWEN), other.warm(QWEN), return_exceptions=True)
    assert all("llama.cpp could not start" in str(failure) for failure in failures)  # the hub's file is no model
    assert hub.downloads == 1
    assert cached(tmp_path) == ["qwen3-0.6b.gguf"]
    assert locate(QWEN.id).path.read_bytes() == hub.file


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"<html>", "not a GGUF file"),
        (b"GGUF" + bytes(9), "could not start.*exit status 1; .+"),
    ],
)
async def test_a_bad_model_file(backend, tmp_path, capfd, content, cause):
    path = tmp_path / "mine.gguf"
    if content:
        path.write_bytes(content)
    with pytest.raises(ConfigError, match=cause):
        await backend.warm(Model(str(path)))
    assert capfd.readouterr() == ("", "")


def test_unknown_names():
    with pytest.raises(ConfigError, match="local/smollm2-360m"):
        LocalBackend().describe(Model("local/smollm-360m"))
    with pytest.raises(ConfigError, match="local-tiny"):
        preset("local-small")


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(ConfigError, match=r"xllamacpp.*pip install.*\[local\]"):
        preset("local-tiny")
