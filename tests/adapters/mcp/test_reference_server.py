"""The protocol's reference file-system server, which `.ci/run` installs."""

import os
import shutil
from pathlib import Path

import PIL.Image
import pytest
from tests.support import agent_of, tool_results

from gearshift import Image
from gearshift.testing import Call, ScriptedBackend
from gearshift_adapters.mcp import McpServer

PATH = f"{Path(__file__).parents[3] / '.tools/mcp/bin'}{os.pathsep}{os.environ['PATH']}"
PROGRAM = shutil.which("mcp-server-filesystem", path=PATH)


@pytest.mark.skipif(
    not (PROGRAM or os.environ.get("CI") == "true"),
    reason="mcp-server-filesystem is not installed; .ci/run installs it",
)
async def test_text_pictures_and_errors_reach_the_model(tmp_path):
    (tmp_path / "a.txt").write_text("Größe")
    PIL.Image.new("RGB", (2, 2)).save(tmp_path / "a.png")
    calls = [
        Call("read_text_file", path=str(tmp_path / "a.txt"), head=None),
        Call("read_media_file", path=str(tmp_path / "a.png")),
        Call("read_text_file", path=str(tmp_path / "missing.txt")),
    ]
    async with McpServer(command=PROGRAM, args=[tmp_path]) as server:
        result = await agent_of(ScriptedBackend(calls, "Done."), tools=server.tools).run("Look.", plan=False)
    text, picture, error = tool_results(result.messages)
    assert len(server.tools) == 14
    assert (text.is_error, text.text.count("Größe")) == (False, 1)
    assert picture.images == (Image.from_file(tmp_path / "a.png"),) and "iVBOR" not in picture.text
    assert error.is_error and "ENOENT" in error.text
