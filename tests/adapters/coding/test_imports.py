"""Commands in a fork must run the fork's code, however the project is installed."""

import os
import py_compile
import venv

import pytest
from tests.adapters.coding.helpers import PYTHON, fill, forked, tree, use

from gearshift import ToolError

FINDER = """
import sys
from importlib.machinery import PathFinder

class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name.startswith("pkg"):
            return PathFinder.find_spec(name, [{src!r} + "/pkg" * ("." in name)])

sys.meta_path.append(Finder)
"""


def make_virtualenv(folder):
    venv.create(folder, symlinks=True)
    return next(folder.glob("lib/*/site-packages"))


@pytest.mark.parametrize("inside", [True, False])
@pytest.mark.parametrize("kind", ["pth", "finder", "symlink", "pythonpath", "inserted", "namespace"])
async def test_an_editable_install_imports_the_forks_code(workspace, root, tmp_path, monkeypatch, kind, inside):
    src, start = root / "src", ""
    fill(src / "pkg", {"core.py": "N = 1", "old.py": ""} | ({} if kind == "namespace" else {"__init__.py": ""}))
    packages = make_virtualenv((root if inside else tmp_path) / ".venv")
    fill(packages, {"dependency.py": "", "sitecustomize.py": "print('customized')"})
    if kind in ("pth", "namespace"):
        fill(packages, {"pkg.pth": str(src)})
    elif kind == "finder":
        fill(packages, {"pkg.pth": "import finder", "finder.py": FINDER.format(src=str(src))})
    elif kind == "symlink":
        (packages / "pkg").symlink_to(src / "pkg")
    elif kind == "pythonpath":
        monkeypatch.setenv("PYTHONPATH", str(src))
    else:
        start = f'import sys; sys.path.insert(0, "{src}"); '
    python = ".venv/bin/python" if inside else tmp_path / ".venv/bin/python"
    async with forked(workspace) as fork:
        await use(fork, "edit_file", "src/pkg/core.py", "1", "2")
        await use(fork, "shell", "mv src/pkg/old.py src/pkg/new.py")
        code = f"{start}import dependency, pkg.core, pkg.new; print(pkg.core.N); import pkg.old"
        with pytest.raises(ToolError, match=r"(?s)\ncustomized\n2\n.*No module named 'pkg.old'"):
            await use(fork, "shell", f"{python} -c '{code}'")


async def test_a_forks_dependencies_work_but_are_not_the_real_ones(workspace, root, monkeypatch):
    packages = make_virtualenv(root / ".venv")
    script = f"#!/bin/sh\nexec '{root}/.venv/bin/python' -c 'import dependency, sys; print(sys.prefix)'"
    fill(root, {".venv/bin/runner": script, "node_modules/.bin/lint": "#!/bin/sh\necho linted"})
    fill(packages, {"dependency.py": ""})
    for program in (".venv/bin/runner", "node_modules/.bin/lint"):
        (root / program).chmod(0o755)
    monkeypatch.setenv("PATH", f"{root}/.venv/bin{os.pathsep}{os.environ['PATH']}")
    before = tree(root)
    async with forked(workspace) as fork:
        output = await use(fork, "shell", "runner; node_modules/.bin/lint; rm -r .venv/*/* node_modules/.bin/*")
        assert output == ".venv\nlinted\n" and await fork.diff() == ""
    assert tree(root) == before


async def test_an_edit_in_the_same_second_is_not_hidden_by_bytecode(workspace, root):
    fill(root, {"m.py": "N = 1"})
    py_compile.compile(root / "m.py", invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    written = (root / "m.py").stat().st_mtime
    await use(workspace, "edit_file", "m.py", "1", "2")
    os.utime(root / "m.py", (written, written))
    assert await workspace.check(f"{PYTHON} -c 'import m; assert m.N == 2'")("")
