"""Messages as one model's template needs them. Everything here is a pure function of the history, so that the same
history gives the same prompt and prefix caches hit.
"""

import hashlib
import re
from collections import deque
from collections.abc import Iterable, Iterator, Set

from proxy import jsonio
from proxy.core.events import Json
from proxy.profile import Ids, Profile
from proxy.prompt.remedies import Remedy
from proxy.request.chat import text_of
from proxy.request.history import is_in_call_order

_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")
_TOOL_PROMPT = """\
You can call functions to answer the user. These are the tools you may use:
<tools>{tools}</tools>

When a function fits the question, output only the calls, in this format, with no other text:
<tool_call>[
{{"name": "function_name", "arguments": {{"parameter": "value"}}}}
]</tool_call>"""
# Without this, a small model repeats its call.
_AFTER_RESULTS = "Use this result to go on. If it answers the question, tell me what it says, in plain words."
_QUESTION = {"role": "user", "content": "Go on."}


Additions = list[tuple[str, object]]
"""What toolmend has added to a request, each under a heading for people."""


def note_messages(additions: Additions, messages: Iterable[Json]) -> None:
    for message in messages:
        calls = ("{name} {arguments}".format_map(call["function"]) for call in message.get("tool_calls", ()))
        additions.append((f"Added {message['role']} message", "\n".join([text_of(message["content"]), *calls]).strip()))


def styled(
    messages: list[Json],
    tools: list[Json],
    profile: Profile,
    remedies: Set[Remedy] = frozenset(),
    instruction: str = "",
    additions: Additions | None = None,
) -> list[Json]:
    """Returns the messages in the form that a template needs, with `instruction` added to the system message."""
    additions = [] if additions is None else additions
    tool_prompt = _TOOL_PROMPT.format(tools=jsonio.text(tools)) if profile.tools_in_messages and tools else ""
    instructions: list[Json] = [{"role": "system", "content": text} for text in (tool_prompt, instruction) if text]
    note_messages(additions, instructions)
    if profile.tools_in_messages or not profile.shows_results:
        messages = _merged([_result_as_text(_calls_as_text(m)) for m in messages], ("tool",))
        if any(message["role"] == "tool" for message in messages):
            additions.append(("Text after each tool's result", _AFTER_RESULTS))
        messages = [_as_results(m) if m["role"] == "tool" else m for m in messages]
    elif not profile.shows_calls:
        messages = list(map(_calls_as_text, messages))
    else:
        ids = "mistral" if Remedy.MISTRAL_IDS in remedies else profile.ids
        messages = messages if ids == "any" and is_in_call_order(messages) else _with_ids(messages, ids)
        if profile.one_call_a_turn or Remedy.ONE_CALL_A_TURN in remedies:
            messages = list(_split(messages))
    head = next((at for at, message in enumerate(messages) if message["role"] != "system"), len(messages))
    system = _merged([*messages[:head], *instructions], ("system",))
    rest = messages[head:]
    if Remedy.A_QUESTION in remedies and all(message["role"] != "user" for message in rest):
        note_messages(additions, [_QUESTION])
        rest = [_QUESTION, *rest]
    if Remedy.ALTERNATING in remedies:
        rest = [*system, *rest]
        system = []
    if remedies & {Remedy.ALTERNATING, Remedy.LEADING_SYSTEM_ONLY}:
        rest = _merged([m | {"role": "user"} if m["role"] == "system" else m for m in rest], ("user", "assistant"))
    if profile.reasoning_field == "reasoning":
        return [*system, *rest]
    return [_with_reasoning(m, profile.reasoning_field) if "reasoning" in m else m for m in (*system, *rest)]


def _with_reasoning(message: Json, field: str | None) -> Json:
    renamed = message.copy()
    reasoning = renamed.pop("reasoning")
    # gpt-oss's Jinja template shows the content beside a call as its reasoning.
    if field and (field != "content" or "tool_calls" in message):
        renamed[field] = renamed.get(field) or reasoning
    return renamed


def _parts(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _joined(contents: list[str | list[Json]], separator: str = "\n\n") -> str | list[Json]:
    texts = [content for content in contents if isinstance(content, str)]
    if len(texts) == len(contents):
        return separator.join(filter(None, texts))
    return [part for content in contents if content for part in _parts(content)]


def _merged(messages: list[Json], roles: tuple[str, ...]) -> list[Json]:
    """Returns the messages with neighbours that share one of these roles made one message."""
    groups: list[list[Json]] = []
    for message in messages:
        last = groups[-1][-1] if groups else {}
        if message["role"] in roles and message["role"] == last.get("role") and "tool_calls" not in last:
            groups[-1].append(message)
        else:
            groups.append([message])
    return [group[-1] | {"content": _joined([message["content"] for message in group])} for group in groups]


def _calls_as_text(message: Json) -> Json:
    if not message.get("tool_calls"):
        return message
    functions = (call["function"] for call in message["tool_calls"])
    lines = ",\n".join(f'{{"name": {jsonio.text(f["name"])}, "arguments": {f["arguments"]}}}' for f in functions)
    rest = {key: value for key, value in message.items() if key != "tool_calls"}
    return rest | {"content": _joined([message["content"], f"<tool_call>[\n{lines}\n]</tool_call>"], "\n")}


def _result_as_text(message: Json) -> Json:
    if message["role"] != "tool":
        return message
    return {"role": "tool", "content": _joined(["<tool_response>", message["content"], "</tool_response>"], "\n")}


def _as_results(message: Json) -> Json:
    return {"role": "user", "content": _joined([message["content"], _AFTER_RESULTS], "\n")}


def _with_ids(messages: list[Json], form: Ids) -> list[Json]:
    """Returns the messages with an id in the model's form on every call, and on every result the id of its call."""
    result = []
    count = 0
    unanswered: dict[str, deque[str]] = {}
    for message in messages:
        if "tool_calls" in message:
            calls = []
            unanswered = {}
            for call in message["tool_calls"]:
                calls.append(call | {"id": _id(call["id"], call["function"]["name"], count, form)})
                unanswered.setdefault(call["id"], deque()).append(calls[-1]["id"])
                count += 1
            message = message | {"tool_calls": calls}
        elif message["role"] == "tool":
            given = message.get("tool_call_id", "")
            waiting = unanswered.get(given) or (None if given else next(filter(None, unanswered.values()), None))
            own = waiting.popleft() if waiting else _id(given, "", count, "any" if form == "kimi" else form)
            message = message | {"tool_call_id": own}
        result.append(message)
    return result


def _id(given: str, name: str, count: int, form: Ids) -> str:
    if form == "kimi":
        return f"functions.{name}:{count}"
    if given and (form == "any" or _MISTRAL_ID.fullmatch(given)):
        return given
    return hashlib.sha256(f"{count} {given}".encode(errors="replace")).hexdigest()[:9]


def _split(messages: list[Json]) -> Iterator[Json]:
    """Yields the messages with one call in each turn, and each call followed by its result."""
    later: deque[Json] = deque()
    results: dict[str, deque[Json]] = {}
    for message in (*messages, {"role": ""}):
        if later and message["role"] == "tool":
            results.setdefault(message["tool_call_id"], deque()).append(message)
            continue
        while later:
            yield (turn := later.popleft())
            if answers := results.get(turn["tool_calls"][0]["id"]):
                yield answers.popleft()
        yield from (result for answers in results.values() for result in answers)
        results = {}
        if len(calls := message.get("tool_calls", ())) > 1:
            later.append(message | {"tool_calls": calls[:1]})
            later.extend({"role": "assistant", "content": "", "tool_calls": [call]} for call in calls[1:])
        elif message["role"]:
            yield message
