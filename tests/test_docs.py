"""Every `python` example in the manual runs, and prints what its `# >` lines say. Presets are scripted.

The one `py` example needs a server, and is run by the tests of Temporal.
"""

import contextlib
import io
import re
from pathlib import Path

import pytest
from tests.compatibility.public_api import MODULES, returned

from gearshift.testing import ScriptedBackend

ROOT = Path(__file__).parents[1]


def programs(page):
    """Each example with its line. The tutorial's are parts of one program."""
    text = page.read_text(encoding="utf-8")
    blocks = re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    found = [(text[: block.start()].count("\n") + 1, block[1]) for block in blocks]
    return [(1, "\n".join(source for _, source in found))] if page.name == "tutorial.md" else found


EXAMPLES = [
    pytest.param(source, id=f"{page.name}:{line}")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for line, source in programs(page)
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


def test_the_reference_covers_every_public_name():
    pages = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/api/*.md"))
    kinds = {f"{kind.__module__}.{kind.__name__}" for kind in returned().values()}
    assert set(re.findall(r"^::: (.+)", pages, re.MULTILINE)) >= {*MODULES, *kinds}


def test_links_lead_to_files_and_the_sites_stay_inside_it():
    """`make docs` checks pages and anchors, but not pictures, other files, or the pages outside the site."""
    for folder in (ROOT, ROOT / "docs"):
        for page in folder.glob("*.md"):
            for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
                assert (folder / link).exists() and not link.startswith(".."), f"{page.name}: {link}"
