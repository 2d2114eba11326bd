"""The child process that puts a model in the cache, whole or not at all."""

from __future__ import annotations

import logging
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from filelock import FileLock
from huggingface_hub import hf_hub_download

from gearshift_adapters.models.local.child import work
from gearshift_adapters.models.local.convert import SOURCES, convert

_unfinished = ExitStack()


def fetch(target: Path, repo: str, file: str | None) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")), _unfinished:
        if target.exists():
            return
        staging = target.with_suffix(".partial")
        shutil.rmtree(staging, ignore_errors=True)  # left by a power cut
        _unfinished.callback(shutil.rmtree, staging, ignore_errors=True)
        for name in [file] if file else SOURCES:
            hf_hub_download(repo, name, local_dir=staging)
        made = staging / (file or target.name)
        if not file:
            convert(staging, made)
        made.replace(target)


def _job(settings: dict[str, Any]) -> dict[str, str]:
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        fetch(Path(settings["path"]), settings["repo"], settings["file"])
    except Exception as error:
        cause = error.__cause__ or error
        return {"error": " ".join(str(cause).split()) or type(cause).__name__}
    return {}


if __name__ == "__main__":
    work(_job, cleanup=_unfinished.close)
