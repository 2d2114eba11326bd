"""Large imports, made quicker and safe to do in the background."""

import gc
import importlib
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_importing = threading.RLock()
"""A fork waits for it. Otherwise the child would inherit a half-made module, and a collector that is switched off."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_importing.acquire, after_in_parent=_importing.release, after_in_child=_importing.release
    )


@contextmanager
def collector_paused() -> Iterator[None]:
    """Keep the garbage collector from going over what imports make, again and again, to find that it is all alive."""
    with _importing:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                if not gc.get_freeze_count():  # what the application froze must stay so
                    gc.freeze()
                    gc.unfreeze()  # into the oldest generation, where it would have ended up
                gc.enable()


def load(module: str) -> None:
    """Import a module, or wait for the thread that is importing it."""
    if module in sys.modules:
        importlib.import_module(module)
    else:
        with collector_paused():
            importlib.import_module(module)


def preload(module: str) -> None:
    """Start importing a module in the background. The process does not exit in the middle of that."""
    if module not in sys.modules:
        threading.Thread(target=load, args=[module], name="gearshift-import", daemon=False).start()
