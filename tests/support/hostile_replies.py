"""Ordinary and hostile replies of any size, which must all be read in linear time."""

from collections.abc import Callable

TOOLS = {"write": {"type": "object", "properties": {"text": {"type": "string"}}}}
_JSON = '<tool_call>{"name": "write", "arguments": {"text": '
_TAG = "<tool_call><function=write><parameter=text>"
_TAG_END = "</parameter></function></tool_call>"


def _repeated(head: str, unit: str, tail: str = "") -> Callable[[int], str]:
    return lambda size: head + unit * (size // len(unit)) + tail


def _numbered(call: str) -> Callable[[int], str]:
    """Calls that repeat would end the reply early, so each gets a number in the place of `N`."""
    return lambda size: "".join(call.replace("N", f"{number:06}") for number in range(size // (len(call) + 5)))


HOSTILE = {
    "prose": _repeated("", "The café is open, so read it. "),
    "one long JSON argument": _repeated(_JSON + '"', "for row in rows:\\n    print(row)\\n", '"}}</tool_call>'),
    "one long tag value": _repeated(_TAG, "for row in rows:\n    print(row)\n", _TAG_END),
    "many small values": _repeated(_JSON + '"", "list": [', '1, "a", ', "2]}}</tool_call>"),
    "many calls": _numbered(_JSON + '"N"}}</tool_call>'),
    "many unclosed calls": _numbered('<function=write>{"text": "N"}'),
    "repeated openers": _repeated("", "<tool_call>"),
    "repeated openers in reasoning": _repeated("<think>", _TAG + "x "),
    "repeated unclosed values": _repeated("", _TAG + "x</function> and "),
    "repeated closers in a value": _repeated(_TAG, "</parameter></tool_call>x", _TAG_END),
    "inner quotes": _repeated(_JSON + '"', 'a "b", ', 'c"}}</tool_call>'),
    "invalid escapes": _repeated(_JSON + '"', "x = find('\\d')\\n", '"}}</tool_call>'),
    "repeated leftovers": _repeated(_JSON + '"a"}}', 'x"}}</tool_call>'),
    "many calls with leftovers": _numbered(_JSON + '"N"}}b"}}</tool_call>'),
    "repeated garbled calls": _repeated("", "<tool_call>write text "),
    "repeated invented tags": _repeated("", "<toolcall>write\n"),
    "one call in a loop": _repeated("", _JSON + '"a"}}</tool_call>'),
    "lines that begin like calls": _repeated("", 'write(text="a") is how.\n{"a": "b\n'),
    "lines of empty calls": _repeated("", "write()\n"),
    "a list of misspelt calls": _repeated("[", 'do_write(text="a"), ', "]"),
    "repeated elements": _repeated("", "<write><text>"),
    "repeated elements on lines": _repeated("", "<write>\n<text>\n"),
    "repeated labels": _repeated("", "Action: tool call\n"),
    "repeated stray tokens": _repeated("", "<|box|>"),
    "JSON that never shows a call": _repeated('{"name": "Ada", "rows": [', '{"name": "write"}, '),
    "many doubts": _repeated("", 'So.\nwrite(text="a")\n'),
    "unclosed calls without a marker": _repeated("So.\n", 'write(text="a\n\n'),
    "quoted think closers": _repeated("<think>", 'a "</think>" '),
    "calls in an open fence": _repeated("So:\n```\n", '<tool_call>{"name": "write", "x\n'),
    "indented examples": _repeated("So:", "\n\n    " + _JSON + '"a"}}</tool_call>', "\n\nDone."),
    "deep nesting": _repeated(_JSON, "["),
    "endless whitespace": _repeated(_JSON + '"a"', " \n", "}}</tool_call>"),
    "repeated end tokens": _repeated("", "</s>", "x"),
}
