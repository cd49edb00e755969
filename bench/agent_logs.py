"""What toolmend would do with the turns that failed in logs of real agents. No model runs.

python -m bench.agent_logs

A turn failed if its agent got a broken call, or neither a call nor an answer. Each failed turn counts once:

    rescued    the first reading gives a sound call
    asked      toolmend would end the thought or ask again, with a result that a log cannot show
    missed     neither

`stopped` counts the turns that did not fail, and whose thought toolmend would have ended all the same. The logs are
read from clones. Only gpt-oss's hold raw text, and the others are put together from what an engine had parsed.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import toolmend
from bench.recorded_runs import Repository
from bench.rehearsing import rehearsed
from proxy.core.mending.loops import Loops

SQL = Repository("nlothian/llm-sql-benchmark", "a802b44", "none")
DUCK = Repository("Tufalabs/duck-harness", "7652836", "MIT")
HARMONY = Repository("borislavmavrin/harmonyagent", "175dda4", "MIT")
NOTEBOOK = Repository("aldehir/gpt-oss-tool-calling-notebook", "0088118", "none")
COLUMNS = ("turns", "failed", "rescued", "asked", "missed", "stopped")
SOUND_HEADER = re.compile(
    r"<\|start\|>assistant(?: to=[\w.]+<\|channel\|>\w+|<\|channel\|>\w+ to=[\w.]+)"
    r"(?: ?<\|constrain\|>| )?\w*<\|message\|>\{"
)


@dataclass(frozen=True)
class Turn:
    model: str
    raw: str
    tools: list[dict]
    failed: bool
    cut: bool = False
    room: float | None = None
    """The token limit, as a multiple of the reply's length."""
    prompt: str = ""
    """The text of the request's messages, where the log has it."""


def text_tool(name: str, key: str) -> dict:
    return {"name": name, "parameters": {"type": "object", "properties": {key: {"type": "string"}}, "required": [key]}}


def put_together(reasoning: str, content: str, calls: list[dict], *, cut: bool) -> str:
    written = (f'<tool_call>{{"name": "{f["name"]}", "arguments": {f["arguments"]}}}</tool_call>' for f in calls)
    rest = content + "".join(written)
    return f"<think>{reasoning}{'' if cut and not rest else '</think>'}{rest}" if reasoning else rest


def are_usable(calls: list[dict], tools: list[dict]) -> bool:
    required = {tool["name"]: tool["parameters"].get("required") or [] for tool in tools}
    try:
        return bool(calls) and all(set(required[f["name"]]) <= json.loads(f["arguments"] or "{}").keys() for f in calls)
    except (KeyError, ValueError, AttributeError):
        return False


def sql_turns() -> Iterator[Turn]:
    """This agent needs a call in every turn."""
    for path in filter(SQL.has, SQL.files("data/logs")):
        request = {}
        for line in SQL.lines(path):
            payload = line.get("payload") or {}
            request = payload if line["event"] == "llm_request" else request
            if line["event"] != "llm_response" or not request.get("tools") or not payload.get("choices"):
                continue
            message = payload["choices"][0].get("message") or {}
            tools = [tool["function"] for tool in request["tools"]]
            calls = [call["function"] for call in message.get("tool_calls") or []]
            reasoning = message.get("reasoning_content") or message.get("reasoning") or ""
            cut = payload["choices"][0].get("finish_reason") == "length"
            raw = put_together(reasoning, message.get("content") or "", calls, cut=cut)
            written = (payload.get("usage") or {}).get("completion_tokens") or 0
            room = request["max_tokens"] / written if written and request.get("max_tokens") else None
            yield Turn(
                line["model"],
                raw,
                tools,
                not are_usable(calls, tools),
                cut,
                room,
                json.dumps(request.get("messages"), ensure_ascii=False).replace("\\n", " "),
            )


def duck_turns() -> Iterator[Turn]:
    tools = [text_tool("python", "code")]
    for path in filter(DUCK.has, DUCK.files("example-run/transcripts")):
        for logged in DUCK.read(path).split("\n[MODEL RESPONSE META]\n")[1:]:
            meta, *rest = re.split(r"\n\[([A-Z][A-Z ]+)(?:: \w+)?\]\n", logged)
            parts = dict(reversed(list(zip(rest[::2], rest[1::2], strict=True))))
            listed = meta.partition("raw_tool_calls:\n")[2].strip()
            if "[truncated" in listed or (listed and not listed.endswith("\n]")):  # the log has shortened a long call
                continue
            calls = [call["function"] for call in json.loads(listed or "[]")]
            content = parts.get("ASSISTANT", "").strip()
            cut = "finish_reason: length" in meta
            failed = not are_usable(calls, tools) and bool(calls or not content or cut)
            raw = put_together(parts.get("THINKING", ""), content, calls, cut=cut)
            yield Turn("Qwen3.6 27B", raw, tools, failed, cut, room=1 if cut else None)


def harmony_turn(raw: str, tools: list[dict]) -> Turn:
    last_message = "<|start|>" + f"assistant{raw}".rpartition("<|start|>")[2]
    has_answered = last_message.startswith("<|start|>assistant<|channel|>final<|message|>")
    return Turn("gpt-oss 20B", raw, tools, not has_answered and not SOUND_HEADER.match(last_message))


def harmony_turns() -> Iterator[Turn]:
    for path in HARMONY.files("tests/e2e/data"):
        if path.endswith("_response_text.txt"):
            prompt = HARMONY.read(path.replace("_response_", "_prompt_"))
            spaces = re.findall(r"^namespace (\w+) \{(.*?)^\} // namespace", prompt, re.MULTILINE | re.DOTALL)
            names = [f"{space}.{name}" for space, text in spaces for name in re.findall(r"^type (\w+)", text, re.M)]
            yield harmony_turn(HARMONY.read(path), [{"name": name} for name in names])
    for path in NOTEBOOK.files("experiments"):
        if path.endswith(".md"):
            for logged in NOTEBOOK.read(path).split("\n### Turn ")[1:]:
                conversation = re.search(r"```\n(.*<\|\w+\|>.*?)\n```", logged, re.DOTALL)[1]
                asked = re.split(r"<\|start\|>(?:user|functions\.)", conversation)[-1]
                raw = asked.partition("<|start|>assistant")[2].replace("\n\n<|start|>", "<|start|>")
                yield harmony_turn(raw, [text_tool("get_weather", "city")])


def verdict(turn: Turn) -> str | None:
    """Puts the turn's reply through the product's own decision of what to do next."""
    rehearsal = rehearsed(
        turn.raw, turn.tools, finish="length" if turn.cut else "stop", room=turn.room, prompt=turn.prompt
    )
    if not turn.failed:
        return "stopped" if rehearsal.attempt.stopped_by else None
    if rehearsal.asks_again:
        return "asked"
    calls = rehearsal.next_step.calls
    return "rescued" if calls and not any(call.problem for call in calls) else "missed"


def count_loops(turn: Turn, loops: Counter) -> None:
    """Counts a thought that ran into the token limit or that ended, and whether the rule for loops would cut it."""
    thought = toolmend.parse(turn.raw, turn.tools, finish="length" if turn.cut else "stop", reasoning_open=False)
    if not (text := thought.reasoning):
        return
    watch = Loops(lambda: turn.prompt)
    cut_at = next((at for at in range(0, len(text), 50) if watch.add(text[at : at + 50])), None)
    kind = "runaway" if turn.cut and not (thought.content or thought.calls) else "finished"
    loops.update({kind: 1, f"{kind} cut": cut_at is not None, f"{kind} saved": len(text) - (cut_at or len(text))})


def main() -> None:
    counts = defaultdict(Counter)
    loops = Counter()
    for source, turns in ((DUCK, duck_turns()), (HARMONY, harmony_turns()), (SQL, sql_turns())):
        for turn in turns:
            count_loops(turn, loops)
            columns = list(filter(None, ["turns", turn.failed and "failed", verdict(turn)]))
            for row in (turn.model, *(["All of the SQL agent"] if source is SQL else [])):
                counts[row].update(columns)
    print("| Model |", " | ".join(COLUMNS), "|")
    for model, count in counts.items():
        print(f"| {model} |", " | ".join(f"{count[column]:,}" for column in COLUMNS), "|")
    for kind in ("runaway", "finished"):
        cut, saved = loops[f"{kind} cut"], loops[f"{kind} saved"]
        print(f"The rule for loops cuts {cut} of {loops[kind]:,} {kind} thoughts, and {saved:,} of their characters.")


if __name__ == "__main__":
    main()
