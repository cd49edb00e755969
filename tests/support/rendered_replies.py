"""Replies that a chat template itself renders for an assistant turn, with what a client must get for each."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

Json = dict[str, Any]
CHAT, THOUGHT, TEXT, RESULT = "/v1/chat/completions", "I should look it up.", "Let me check.", "RESULT-42"
ASK = {"role": "user", "content": "Please do it."}
CODE = 'def f(a):\n    if a < 2 and a > 0:\n        return "é \\n" + \'x\'\n    return {"k": [a]}'
TYPED = {"path": "a.py", "code": CODE, "mode": 644, "force": True, "tags": ["x", "y z"], "meta": {"by": {"id": 7}}}
TYPES = {str: "string", int: "integer", bool: "boolean", list: "array", dict: "object"}
OSLO, ROME = ("get_weather", {"city": "Oslo"}), ("get_weather", {"city": "Rome"})
CASES: dict[str, tuple[str, list[tuple[str, Json]]]] = {"string": ("", [OSLO]), "typed": ("", [("write_file", TYPED)])}
CASES |= {"empty": ("", [("now", {})]), "parallel": ("", [OSLO, ROME]), "text": (TEXT, [OSLO]), "answer": (TEXT, [])}
CASES |= {"off-call": ("", [OSLO]), "off-answer": (TEXT, [])}  # thinking is switched off
CONTROL = re.compile(r'<\|"\|>|<[|｜][^<>\s\'"{}]+[|｜]>|<\|\w+>|<\w+\|>|\[/?[A-Z_]{4,}\]')
ENDS = re.compile(  # real models' end-of-turn tokens, which the engine does not send
    r"<eos>|<\|(im_end|eot_id|eom_id|eot|call|return|calls|flush|end_of_text|endoftext|assistant_end"
    r"|END_OF_TURN_TOKEN|observation|role_end|end_of_msg|ifm\|im_end|content_model_end_sampling)\|>"
    r"|<seed:eos>|\[e~\[|<SPECIAL_12>|<end_of_(turn|sentence)>|<turn\|>|<\|tool_response>|</assistant>|<sep>"
    r"|<｜(end▁of▁sentence|hy_eos.*?)｜>|</s>|<\|message_sep\|>\s*$"
)


def schema(value: object, **more: object) -> Json:
    inner = {"items": {"type": "string"}} if isinstance(value, list) else Json()
    if isinstance(value, dict):
        inner = {"additionalProperties": schema(*value.values())}
    return {"type": TYPES[type(value)], "description": "A value."} | inner | more


def tool(name: str, example: Json, **more: object) -> Json:
    fields = {key: schema(value, **more) for key, value in example.items()}
    whole = {"type": "object", "properties": fields, "required": list(example)}
    return {"type": "function", "function": {"name": name, "description": f"About-{name}.", "parameters": whole}}


BASE: Json = {"messages": [ASK], "temperature": 0, "max_tokens": 900, "parallel_tool_calls": True}
BASE["tools"] = [tool(*OSLO), tool("write_file", TYPED), tool("now", {})]


@dataclass
class Case:
    body: Json
    reply: str
    expected: list[Any]  # reasoning, content, calls


def post(port: int, path: str, body: Json | None = None) -> Json:
    data = None if body is None else json.dumps(body).encode()
    request = Request(f"http://127.0.0.1:{port}{path}", data, {"content-type": "application/json"})
    try:
        return dict(json.load(build_opener(ProxyHandler({})).open(request, timeout=120)))
    except OSError as error:
        return {"error": (error.read().decode() if isinstance(error, HTTPError) else repr(error))[:400]}


def turn(text: str, calls: Sequence[tuple[str, Json]], thought: str = "") -> Json:
    functions = [{"name": name, "arguments": json.dumps(values, ensure_ascii=False)} for name, values in calls]
    made = [{"id": f"a1b2c3d4{at}", "type": "function", "function": f} for at, f in enumerate(functions)]
    extra = {"tool_calls": made, "reasoning_content": thought, "reasoning": thought}
    return {"role": "assistant", "content": text} | {key: value for key, value in extra.items() if value}


def derive(render: Callable[[Json], str], name: str) -> Case | None:
    """What follows the generation prompt when the template renders the case's turn."""
    (text, calls), thinks = CASES[name], not name.startswith("off")
    body = BASE | {"chat_template_kwargs": {"enable_thinking": thinks}}
    done = body | {"messages": [ASK, turn(text, calls, THOUGHT * thinks)], "add_generation_prompt": False}
    prompts = list(map(render, (body, done)))
    start, whole = (re.findall(r"<[^<>]*>|\[/?\w+\]|.", p.rpartition(ASK["content"])[2], re.S) for p in prompts)
    shared = next((at for at, word in enumerate(start) if whole[at : at + 1] != [word]), len(start))
    tail, reply = "".join(start[shared:]), ENDS.split("".join(whole[shared:]))[0]
    if (opened := re.search(r"<([\w:|]*think[\w:]*)>\s*$", "".join(start))) and THOUGHT not in reply:
        reply = f"{THOUGHT}\n</{opened[1]}>\n\n" + reply.rpartition(f"</{opened[1]}>")[2].lstrip()
    elif "think" in tail and not opened:  # the prompt has closed the block, which the history spells otherwise
        reply = re.split(r"</[\w:|]*think[\w:]*>", reply)[-1].lstrip()
    if not reply.strip() or not all(values.get("city", called) in reply for called, values in calls):
        return None
    return Case(body, reply, [THOUGHT * (THOUGHT in reply), text * (text in reply), [list(call) for call in calls]])


def reading(answer: Json) -> object:
    with suppress(LookupError, ValueError):
        message = answer["choices"][0]["message"]
        calls = [[c["function"]["name"], json.loads(c["function"]["arguments"])] for c in message.get("tool_calls", ())]
        thought = message.get("reasoning_content") or message.get("reasoning") or ""
        return [thought.strip(), (message.get("content") or "").strip(), calls]
    return answer
