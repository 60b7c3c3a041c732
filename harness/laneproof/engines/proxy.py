"""Which proxy, if any, stands between here and a server."""

import base64
import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from laneproof.errors import DefinitionError


@dataclass(frozen=True)
class Proxy:
    host: str
    port: int
    headers: dict[str, str]


def proxy_for(url: SplitResult, env: Mapping[str, str]) -> Proxy | None:
    """By the variables that curl reads. A server on this machine or its network needs none."""

    def variable(name: str) -> str:
        return env.get(name, env.get(name.upper(), "")).strip()

    name = f"{url.scheme}_proxy"
    address = variable(name) or variable(name := "all_proxy")
    is_exempt = proxy_bypass_environment(url.netloc, {"no": variable("no_proxy")})
    if not address or is_exempt or _is_local(url.hostname or ""):
        return None
    try:
        proxy = urlsplit(address if "://" in address else f"http://{address}")
        if proxy.scheme == "http" and proxy.hostname:
            return Proxy(proxy.hostname, proxy.port or 80, _credentials(proxy))
    except ValueError:
        pass
    raise DefinitionError(  # without the address, which may hold a password
        f"{name.upper()} must be http://HOST:PORT, the only kind of proxy that laneproof can use; "
        f"or put {url.hostname} in NO_PROXY"
    )


def _is_local(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".localhost", ".local", ".internal"))


def _credentials(proxy: SplitResult) -> dict[str, str]:
    if proxy.username is None:
        return {}
    pair = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return {"Proxy-Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
