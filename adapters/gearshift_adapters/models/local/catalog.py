"""The local models that have a name, and where their weights live."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from gearshift import ConfigError
from gearshift.internal import unknown
from gearshift_adapters.extras import require_extra

_FORMAT = "v1"  # raise it when conversion changes, so that older files are not reused
_EXTRA = ("xllamacpp", "huggingface_hub", "filelock", "gguf", "numpy", "tqdm")


@dataclass(frozen=True, slots=True)
class Weights:
    """A GGUF file, which may not have been fetched yet."""

    path: Path
    gigabytes: float
    error_rate: float | None = None
    repo: str | None = None
    """Where on the hub it comes from. None for a user's own file."""
    file: str | None = None
    """Its name in `repo`. None when it is converted from the repository's safetensors."""


# name: (gigabytes, assumed error rate, repository, GGUF file)
_NAMED = {
    "smollm2-135m": (0.14, 0.85, "HuggingFaceTB/SmolLM2-135M-Instruct", None),
    "smollm2-360m": (0.39, 0.7, "HuggingFaceTB/SmolLM2-360M-Instruct", None),
    "smollm2-1.7b": (1.82, 0.4, "HuggingFaceTB/SmolLM2-1.7B-Instruct", None),
    "qwen3-0.6b": (0.64, 0.5, "Qwen/Qwen3-0.6B-GGUF", "Qwen3-0.6B-Q8_0.gguf"),
    "qwen3-4b": (2.5, 0.2, "Qwen/Qwen3-4B-GGUF", "Qwen3-4B-Q4_K_M.gguf"),
}


def locate(model_id: str) -> Weights:
    """The weights behind `local/NAME`, `local/PATH.gguf` or `PATH.gguf`."""
    name = model_id.removeprefix("local/")
    if name.lower().endswith(".gguf"):
        return _own_file(name)
    if name not in _NAMED:
        known = [f"local/{known}" for known in _NAMED]
        raise ConfigError(f"{unknown('local model', model_id, known)} Or give the path of a .gguf file.")
    cache = Path(os.environ.get("GEARSHIFT_CACHE") or user_cache_path("gearshift")).expanduser().absolute()
    return Weights(cache / "models" / _FORMAT / f"{name}.gguf", *_NAMED[name])


def require_local() -> None:
    require_extra("local", *_EXTRA)


def _own_file(name: str) -> Weights:
    try:
        path = Path(name).expanduser().absolute()
        with path.open("rb") as file:
            magic = file.read(4)
        size = path.stat().st_size
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"Cannot read the model file {name}: {cause}. Give the path of a GGUF file.") from error
    if magic != b"GGUF":
        raise ConfigError(f"{path} is not a GGUF file. Download it again, or convert the model with llama.cpp.")
    return Weights(path, size / 1e9)
