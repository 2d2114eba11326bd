"""Slow imports that nobody need wait for yet."""

import importlib
import os
import sys
import threading


def preload(module: str) -> None:
    """Start importing a module in the background. An exit or a fork waits for it, so as not to leave it half made."""
    if module not in sys.modules:
        thread = threading.Thread(target=importlib.import_module, args=[module], name="gearshift-import", daemon=False)
        thread.start()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=thread.join)
