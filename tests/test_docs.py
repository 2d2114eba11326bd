"""Every Python example in the manual runs, and prints what its `# >` lines say. Presets are scripted."""

import contextlib
import io
import re
from pathlib import Path

import pytest

from gearshift.testing import ScriptedBackend

ROOT = Path(__file__).parents[1]
EXAMPLES = [
    pytest.param(match[1], id=f"{page.name}:{text[: match.start()].count(chr(10)) + 1}")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for text in [page.read_text(encoding="utf-8")]
    for match in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
]


@pytest.mark.parametrize("source", EXAMPLES)
def test_example(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stand_in = {"standard": ScriptedBackend(then="Lima.").model()}
    monkeypatch.setattr("gearshift_adapters.models.presets.load", lambda name: stand_in)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(source, "example", "exec"), {"__name__": "__main__"})
    if promised := re.findall(r"^\s*# ?> ?(.*)$", source, re.MULTILINE):
        assert printed.getvalue().splitlines() == promised
