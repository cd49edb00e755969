"""Real code, JSON and Markdown, each file read as a reply with tools declared. None may change, give a call or be
asked for again.

python -m bench.corpus [FOLDER ...]        without folders: Python's own library and the installed packages
"""

import sys
import sysconfig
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


def main() -> int:
    library = [path for path in files([sysconfig.get_path("stdlib")]) if "site-packages" not in path.parts]
    paths = files(sys.argv[1:]) if sys.argv[1:] else library + files([sysconfig.get_path("purelib")])
    sizes, called, changed = check(paths)
    print(f"{len(paths)} files:", ", ".join(f"{size / 1e6:.1f} MB of {suffix}" for suffix, size in sizes.items()))
    print(f"{len(called)} gave a call or a second attempt, {len(changed)} were changed", *called, *changed, sep="\n")
    return int(bool(called or changed))


if __name__ == "__main__":
    sys.exit(main())
