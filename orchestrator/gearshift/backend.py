"""What the author of a model backend needs."""

from gearshift.inference.backend import Backend, Price, Profile, Request, ToolSpec, Usage
from gearshift.inference.reply import Reply

__all__ = ["Backend", "Price", "Profile", "Reply", "Request", "ToolSpec", "Usage"]
