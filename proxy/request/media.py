"""Content that is not text, and the note that takes its place where a model cannot take it."""

import base64
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum, auto

from proxy.core.events import Json

IMAGE = "image"
MEDIA = frozenset({IMAGE, "audio", "video", "time_series"})
"""The kinds that some open engine takes. A part's type names one, as `image_url` and `input_audio` do."""
FILE = "file"
_PLAIN_WORD = re.compile(r"[a-z0-9_./+-]{1,60}")
_TEXT_TYPE = re.compile(r"text/.*|application/(.*\+)?(json|xml|yaml)")


class MediaPlace(Enum):
    """Where in a conversation a part stands."""

    EARLIER = auto()
    NEW_RESULT = auto()
    OWN = auto()
    """In the newest user message. Its sender is still there to hear a refusal."""


def plain_word(kind: object) -> str:
    """Returns a client's name for a type, if it is fit for a log line."""
    return kind if isinstance(kind, str) and _PLAIN_WORD.fullmatch(kind) else "unknown"


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def stand_in(kind: object, omissions: list[str]) -> Json:
    """Returns the note that the model sees in the place of some media, and adds one for the operator to `omissions`."""
    omissions.append(f"Content of type {plain_word(kind)} was left out, and the model was told so.")
    return text_part(f"[Content of type {plain_word(kind)} was left out here, because you cannot take it as input.]")


def text_in(media_type: object, data: object) -> str | None:
    """Returns the text of a file that was sent in Base64, if it is a text file."""
    if isinstance(media_type, str) and isinstance(data, str) and _TEXT_TYPE.fullmatch(media_type.partition(";")[0]):
        with suppress(ValueError):
            return base64.b64decode(data).decode()
    return None


def text_of_file(file: Json) -> str | None:
    """Returns the text of a file in OpenAI's form, whose `file_data` is like `data:text/plain;base64,QQ==`."""
    media_type, _, data = str(file.get("file_data")).removeprefix("data:").partition(";base64,")
    text = text_in(media_type, data)
    return f"{file['filename']}\n{text}" if text is not None and file.get("filename") else text


def kind_of(part: Json) -> str:
    return next((kind for kind in sorted(MEDIA) if kind in part["type"]), str(part["type"]))


def content_of(parts: list[Json]) -> str | list[Json]:
    """Returns some parts as a message's content, which is a string unless there is media."""
    return parts if any(part["type"] != "text" for part in parts) else "\n".join(part["text"] for part in parts)


def newest_user(count: int, role_at: Callable[[int], object]) -> int | None:
    """Returns the index of the last user message, unless the model has gone on to use tools since."""
    last = next((at for at in reversed(range(count)) if role_at(at) in ("user", "tool")), None)
    return last if last is not None and role_at(last) == "user" else None


def _placed(messages: list[Json]) -> Iterator[tuple[Json, MediaPlace]]:
    roles = [message["role"] for message in messages]
    own = newest_user(len(roles), roles.__getitem__)
    answered = max((at for at, role in enumerate(roles) if role == "assistant"), default=-1)
    for at, message in enumerate(messages):
        is_new_result = at > answered and message["role"] == "tool"
        yield message, MediaPlace.OWN if at == own else MediaPlace.NEW_RESULT if is_new_result else MediaPlace.EARLIER


def own_kinds(messages: list[Json]) -> list[str]:
    """Returns the kinds of media in the newest user message."""
    contents = (message["content"] for message, place in _placed(messages) if place is MediaPlace.OWN)
    return [kind_of(part) for parts in contents if isinstance(parts, list) for part in parts if part["type"] != "text"]


def without_media(
    messages: list[Json], unwanted: Callable[[str, MediaPlace], bool], omissions: list[str]
) -> list[Json]:
    """Notes take the place of unwanted parts, but never in the newest user message."""
    result = []
    for message, place in _placed(messages):
        if isinstance(message["content"], list) and place is not MediaPlace.OWN:
            parts = [
                stand_in(kind_of(part), omissions)
                if part["type"] != "text" and unwanted(kind_of(part), place)
                else part
                for part in message["content"]
            ]
            message = message | {"content": content_of(parts)}
        result.append(message)
    return result


def with_media_after_results(messages: list[Json]) -> list[Json]:
    """Returns the messages with the images of tool results in a user message after them.

    Most templates show images only there.
    """
    result: list[Json] = []
    media: list[Json] = []
    for message in messages:
        if media and message["role"] != "tool":
            result.append({"role": "user", "content": media})
            media = []
        if message["role"] == "tool" and isinstance(parts := message["content"], list):
            media += [part for part in parts if part["type"] != "text"]
            message = message | {"content": content_of([part for part in parts if part["type"] == "text"])}
        result.append(message)
    return [*result, {"role": "user", "content": media}] if media else result
