"""The settings that a batch's answers came from, so that a later pass with others does not pass them off as its own."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

from gearshift import StorageError
from gearshift.internal import to_jsonable


class BatchSettings:
    """A digest of each setting, in a file beside the batch's name. A batch from before such files has none."""

    def __init__(self, path: Path, settings: Mapping[str, Any]) -> None:
        self._path = path
        self._digests = {
            name: hashlib.sha256(json.dumps(to_jsonable(value)).encode()).hexdigest()
            for name, value in settings.items()
        }

    def changed(self) -> list[str]:
        try:
            kept = dict(json.loads(self._path.read_bytes()))
        except FileNotFoundError:
            return []
        except (ValueError, TypeError) as error:
            raise StorageError(f"{self._path} is damaged. Delete it to go on with the results as they are.") from error
        return [name for name, digest in self._digests.items() if kept.get(name, digest) != digest]

    def save(self) -> None:
        partial = self._path.with_suffix(".partial")
        partial.write_text(json.dumps(self._digests))
        partial.replace(self._path)


def set_aside(results: Path) -> Path:
    """Move a file of results to a name that is free, and return that."""
    names = (results.with_name(f"{results.stem}.old{number or ''}{results.suffix}") for number in count())
    return results.rename(next(name for name in names if not name.exists()))
