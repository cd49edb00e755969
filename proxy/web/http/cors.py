"""Which web pages may call the API. It looks only at a request's and a response's head, so a token costs nothing."""

import re

from proxy.errors import ProxyError
from proxy.upstream.http import Headers

_DESKTOP_APP = re.compile(rb"(?:app|file|tauri|vscode-webview|vscode-file)://[!-~]*")
_LOOPBACK_PAGE = re.compile(rb"https?://(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])(?::\d+)?")
_VARY = (b"vary", b"origin")


def forbidden_origin() -> ProxyError:
    return ProxyError(403, "Pages of this origin may not call the API. Name it in --cors-origin.", "forbidden")


class Cors:
    """The origins of `--cors-origin`, and those that Ollama lets in. Cookies are never allowed."""

    def __init__(self, origins: list[str], *, is_on_loopback: bool) -> None:
        self._origins = {origin.encode() for origin in origins}
        self._is_on_loopback = is_on_loopback

    def allows(self, request: dict[bytes, bytes]) -> bool:
        if (origin := request.get(b"origin")) is None:
            return False
        is_local = _DESKTOP_APP.fullmatch(origin) or (self._is_on_loopback and _LOOPBACK_PAGE.fullmatch(origin))
        return bool(is_local) or not self._origins.isdisjoint((origin, b"*"))

    def is_foreign_page(self, request: dict[bytes, bytes]) -> bool:
        """Returns whether a web page has sent the request, and is not allowed to.

        Desktop apps have schemes of their own.
        """
        scheme = request.get(b"origin", b"").partition(b":")[0].strip().lower()
        return scheme in (b"http", b"https", b"null") and not self.allows(request)

    def headers(self, request: dict[bytes, bytes]) -> Headers:
        if not self.allows(request):
            return [_VARY] if self._origins or b"origin" in request else []
        return [
            _VARY,
            (b"access-control-allow-origin", request[b"origin"]),
            (b"access-control-expose-headers", b"x-request-id, retry-after"),
        ]

    def is_preflight(self, method: str, request: dict[bytes, bytes]) -> bool:
        return method == "OPTIONS" and b"access-control-request-method" in request

    def preflight(self, request: dict[bytes, bytes]) -> Headers:
        """Returns the headers that answer a preflight request.

        SDKs send many headers of their own, so whichever are asked for are allowed.
        """
        if not self.allows(request):
            raise forbidden_origin()
        return [
            (b"access-control-allow-methods", request[b"access-control-request-method"]),
            (b"access-control-allow-headers", request.get(b"access-control-request-headers", b"")),
            (b"access-control-allow-private-network", b"true"),
            (b"access-control-max-age", b"600"),
        ]
