"""Reads real files as replies, to find false calls and changed text."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import toolmend

SUFFIXES = (".py", ".js", ".json", ".md")
# Names that real code and prose use all the time.
NAMES = ("read", "write", "open", "search", "run", "get", "list", "print", "str", "name", "get_weather", "bash")
TOOLS = [{"name": name, "parameters": {"type": "object", "properties": {"path": {"type": "string"}}}} for name in NAMES]


def check(paths: Iterable[Path]) -> tuple[Counter[str], list[Path], list[Path]]:
    """Bytes read for each suffix, the files that gave a call or a second attempt, and those changed otherwise."""
    sizes, called, changed = Counter[str](), [], []
    for path in paths:
        try:
            text = path.read_bytes().decode()
        except (OSError, UnicodeDecodeError):
            continue
        sizes[path.suffix] += len(text.encode())
        parser = toolmend.Parser(TOOLS)
        for at in range(0, len(text), 997):
            parser.feed(text[at : at + 997])
        message = parser.finish()
        if message.calls or (message.faults and text.strip()):  # an empty reply is a stall
            called.append(path)
        elif message.content != text:
            changed.append(path)
    return sizes, called, changed


def files(folders: Iterable[str | Path]) -> list[Path]:
    return sorted({path for folder in folders for suffix in SUFFIXES for path in Path(folder).rglob(f"*{suffix}")})
