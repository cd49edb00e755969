"""A JSON answer, passed through so that markup in its strings is not read. It builds no value.

{"advice": "Write <tool_call> first."}
"""

from collections.abc import Callable

from proxy.core.scan.cursor import Cursor, Reading
from proxy.core.scan.markers import markers

_SIGNS = markers(*'"{}[]<')
_IN_STRING = markers(*'"\\\n')


def pass_json(cursor: Cursor, out: Callable[[str], None]) -> Reading[bool]:
    """Hands text to `out` until the first bracket has closed. Returns False if a tag or the end comes first."""
    depth = 0
    while sign := (yield from cursor.until(_SIGNS, out)):
        if sign.text == "<":
            cursor.unread(sign)
            return False
        out(sign.text)
        if sign.text == '"':
            yield from _pass_string(cursor, out)
        depth += (sign.text in "{[") - (sign.text in "}]")
        if depth == 0:
            return True
    return False


def _pass_string(cursor: Cursor, out: Callable[[str], None]) -> Reading[None]:
    while sign := (yield from cursor.until(_IN_STRING, out)):
        if sign.text != "\\":
            return out(sign.text)
        out(sign.text + (yield from cursor.accept('"\\')))
    return None
