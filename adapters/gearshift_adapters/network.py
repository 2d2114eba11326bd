"""Which hosts are this machine, and the proxy and certificates that the environment names for the others."""

from __future__ import annotations

import ipaddress
import os
import ssl
import urllib.request

from yarl import URL

from gearshift import ConfigError

_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_DIR")


def proxy_for(url: URL) -> URL | None:
    """The proxy that the environment names for `url`. This machine's own servers are always reached directly."""
    if is_loopback(url.host or ""):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    try:
        address = URL(proxy if "://" in proxy else f"http://{proxy}")
    except ValueError:
        address = URL()
    if address.scheme not in ("http", "https"):
        raise ConfigError(f"The proxy for {url.host} is not an http(s) URL. Set {url.scheme.upper()}_PROXY to one.")
    return address


def trust_for(url: URL) -> ssl.SSLContext | bool:
    """The certificates that the environment names, or True for the system's. It may read files."""
    variable = next(filter(os.environ.get, _CA_VARIABLES), None)
    if url.scheme != "https" or variable is None:
        return True
    path = os.environ[variable]
    try:
        if variable == "SSL_CERT_DIR":
            return ssl.create_default_context(capath=path)
        return ssl.create_default_context(cafile=path, capath=os.environ.get("SSL_CERT_DIR") or None)
    except OSError as error:
        raise ConfigError(f"Cannot load certificates from {path}: {error}. Correct or unset {variable}.") from error


def is_loopback(host: str) -> bool:
    """Whether it is this machine. No name but localhost counts, since what another stands for can change."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
