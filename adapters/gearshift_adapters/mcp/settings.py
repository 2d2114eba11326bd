"""Where a server is and how its tools are offered, checked before anything starts."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, StrictBool, ValidationError
from yarl import URL

from gearshift import ConfigError
from gearshift.internal import summarize

_Seconds = Annotated[float, Field(gt=0, strict=True)]
_HeaderText = Annotated[str, Field(pattern=r"^([!-~]([ -~]*[!-~])?)?$")]  # a refusal by the client would quote the key


class McpSettings(BaseModel, frozen=True):
    """The arguments of an `McpServer`."""

    command: str | Path | None
    args: list[str | Path]
    env: dict[str, str] = Field(repr=False)
    cwd: Path | None
    url: str | None = Field(repr=False)
    headers: dict[_HeaderText, _HeaderText] = Field(repr=False)
    trusted: StrictBool
    approval: StrictBool
    guessable: StrictBool
    prefix: str
    timeout: _Seconds | None
    start_timeout: _Seconds

    @classmethod
    def of(cls, **values: Any) -> Self:
        try:
            self = cls(**values)
        except ValidationError as error:
            raise ConfigError(f"Correct the MCP server's settings. {summarize(error)}") from None
        if bool(self.command) == bool(self.url):
            raise ConfigError("Give an MCP server either a command to run or a url, and not both.")
        if self.url and (self.args or self.env or self.cwd):
            raise ConfigError("args, env and cwd are for an MCP server with a command. With a url, use headers.")
        if self.command and self.headers:
            raise ConfigError("headers are for an MCP server with a url. With a command, use env.")
        if self.url and not _is_http(self.url):
            raise ConfigError("The url of an MCP server must be like https://example.com/mcp.")
        if self.guessable and not self.trusted:
            raise ConfigError("Only read-only tools can be guessable, and a server's are that only with trusted=True.")
        return self

    @property
    def label(self) -> str:
        """The server's name in messages. Arguments, and all of a URL but its origin, may hold keys and are left out."""
        return f"MCP server {str(URL(self.url).origin() if self.url else self.command)!r}"


def _is_http(text: str) -> bool:
    try:
        url = URL(text)
    except ValueError:
        return False
    return url.scheme in ("http", "https") and bool(url.host)
