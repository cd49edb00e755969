"""Mistakes in how a command is used, and the files that users give to commands."""

import codecs
import sys
from pathlib import Path

_MARKS = ((codecs.BOM_UTF8, "utf-8-sig"), (codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16"))


class UsageError(Exception):
    """The message is for the user. The command ends with status 2."""


def read_text(path: Path) -> str:
    """A file as editors and shells save it: UTF-8, or UTF-16 with its byte order mark. `-` is standard input."""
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
