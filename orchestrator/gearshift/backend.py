"""What the author of a model backend needs."""

from gearshift.telemetry.spans import Usage
from gearshift.types.backend import Backend, Price, Profile, Request, ToolSpec
from gearshift.types.reply import Reply
from gearshift.types.settings import ModelSettings

__all__ = ["Backend", "ModelSettings", "Price", "Profile", "Reply", "Request", "ToolSpec", "Usage"]
