"""Mistakes in how a command is used, and the files that users give to commands."""

import codecs
import json
import re
import sys
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

_MARKS = ((codecs.BOM_UTF8, "utf-8-sig"), (codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16"))


class UsageError(Exception):
    """A mistake in how a command was used. The message is for the user, and the command ends with status 2."""


def read_text(path: Path) -> str:
    """Returns a file as editors and shells save it: UTF-8, or UTF-16 with its byte order mark.

    `-` is standard input.
    """
    try:
        data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
        text = data.decode(next((encoding for mark, encoding in _MARKS if data.startswith(mark)), "utf-8"))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    if "\0" in text[:2]:
        raise UsageError(f"{path}:1: this is not UTF-8 text. Save the file as UTF-8.")
    return text


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else ""
        raise UsageError(f"{path}: this is not valid TOML: {error}{_odd_character(line)}") from None


def not_json(path: Path, error: json.JSONDecodeError, line: int | None = None) -> UsageError:
    found = error.doc[error.pos : error.pos + 12].partition("\n")[0].strip()
    place = f"at column {error.colno}, before {found!r}" if found else "at the end of the line"
    problem = f"this is not JSON: {error.msg.removesuffix(' at')} {place}{_odd_character(found[:1])}"
    return UsageError(f"{path}:{line or error.lineno}: {problem}")


def _odd_character(text: str) -> str:
    """Returns a remark for a syntax error, if a pasted no-break space or curly quote may be its cause."""
    odd = next((character for character in text if not character.isascii() and not character.isalnum()), None)
    return f". It has U+{ord(odd):04X} {unicodedata.name(odd, '')} there".replace("  ", " ") if odd else ""
