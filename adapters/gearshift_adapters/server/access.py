"""Who may use the server: the holder of its key, and no web page that has not been allowed."""

from __future__ import annotations

import hashlib
import hmac
import re
from collections.abc import Iterable, Mapping

from gearshift import ConfigError
from gearshift_adapters.network import is_loopback
from gearshift_adapters.server.errors import ApiError

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d{1,5})?", re.ASCII)
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^/\s*]+")


def require_safe_address(host: str, *, keyed: bool) -> None:
    if not (keyed or is_loopback(host)):
        raise ConfigError(
            f"Other machines could reach {host!r} and spend your money. Give the server a key "
            "(GEARSHIFT_SERVER_KEY), or listen on 127.0.0.1."
        )


class Access:
    """The checks that a request passes before its body is read."""

    def __init__(self, key: str | None, origins: Iterable[str], hosts: Iterable[str]) -> None:
        if key is not None and not re.fullmatch(r"[!-~]+", key):
            raise ConfigError("The server's key must be one or more ASCII letters, digits or marks, with no spaces.")
        self._key = None if key is None else _digest(key)
        self.keyed = key is not None
        self._origins = {each.lower().rstrip("/") for each in origins}
        self._hosts = {_name(each) for each in hosts}
        if stray := [each for each in self._origins if not _ORIGIN.fullmatch(each)]:
            raise ConfigError(f"{stray[0]!r} is not an origin. Give one such as http://localhost:3000.")
        if "" in self._hosts:
            raise ConfigError("An allowed host must be a name, such as host.docker.internal.")

    def refuse_pages(self, headers: Mapping[str, str]) -> None:
        """A page on another site names itself in Origin. One whose name now leads here gives itself away in Host."""
        host, origin = headers.get("Host", "localhost"), headers.get("Origin")
        local = is_loopback(name := _name(host))
        if self._key is None and not local and name not in self._hosts:
            raise ApiError(403, "host_not_allowed", f"The host {host!r:.100} is not allowed. See --allow-host.")
        if origin is not None and origin.lower() not in self._origins and not (local and origin == f"http://{host}"):
            message = f"Requests from the web page {origin!r:.100} are not allowed. See --allow-origin."
            raise ApiError(403, "origin_not_allowed", message)

    def require_key(self, headers: Mapping[str, str]) -> None:
        if self._key is not None:
            scheme, _, given = headers.get("Authorization", "").partition(" ")
            if not (hmac.compare_digest(_digest(given.strip()), self._key) and scheme.lower() == "bearer"):
                message = "The API key is missing or wrong. Give this server's key."
                raise ApiError(401, "invalid_api_key", message, headers={"WWW-Authenticate": "Bearer"})

    def cors(self, headers: Mapping[str, str]) -> dict[str, str]:
        """The headers that let an allowed page read a response."""
        if (origin := headers.get("Origin")) is None or origin.lower() not in self._origins:
            return {}
        allowed = {"Access-Control-Allow-Origin": origin, "Access-Control-Expose-Headers": "*", "Vary": "Origin"}
        if (asked := headers.get("Access-Control-Request-Headers", "")) and asked.isascii():
            allowed["Access-Control-Allow-Headers"] = asked
        return allowed


def _name(host: str) -> str:
    match = _HOST.fullmatch(host.lower())
    return match[1] or match[2] if match else ""


def _digest(key: str) -> bytes:
    """Digests are all of one length, so the time of a comparison does not tell the key's."""
    return hashlib.sha256(key.encode(errors="surrogatepass")).digest()
