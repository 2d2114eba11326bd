"""What the author of a model backend needs."""

from gearshift.telemetry.spans import Usage
from gearshift.types.backend import Backend, Price, Profile, Request, ToolSpec
from gearshift.types.reply import Reply

__all__ = ["Backend", "Price", "Profile", "Reply", "Request", "ToolSpec", "Usage"]
