"""Puts the same questions to a real SmolLM2 on llama.cpp, alone and through toolmend.

python -m bench.questions 1.7B hermes auto        llama-server must be on the PATH

The questions and their right answers are model-written.
"""

import argparse
import json
from collections import Counter

import jsonschema_rs

from tests.support.llamacpp import HERMES_TEMPLATE, llama_server, smollm
from tests.support.proxy import Proxy, in_thread

_TEXT, _NUMBER = {"type": "string"}, {"type": "number"}
PARAMETERS = {
    "get_weather": ("Get the current weather for a city.", {"city": _TEXT}),
    "add": ("Add two numbers.", {"a": _NUMBER, "b": _NUMBER}),
    "read_file": ("Read a text file.", {"path": _TEXT}),
    "set_timer": ("Start a timer.", {"minutes": {"type": "integer"}}),
}
SCHEMAS = {name: {"type": "object", "properties": keys, "required": [*keys]} for name, (_, keys) in PARAMETERS.items()}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": text, "parameters": SCHEMAS[name]}}
    for name, (text, _) in PARAMETERS.items()
]
QUESTIONS = [
    ("What is the weather in Oslo?", "get_weather", ["Oslo"]),
    ("Is it raining in Lima right now?", "get_weather", ["Lima"]),
    ("How warm is it in Cairo today?", "get_weather", ["Cairo"]),
    ("Do I need a coat in Toronto?", "get_weather", ["Toronto"]),
    ("Check the weather for New York.", "get_weather", ["New York"]),
    ("Weather, Kraków, please.", "get_weather", ["Kraków"]),
    ("I land in Tokyo soon. What is it like outside?", "get_weather", ["Tokyo"]),
    ("Tell me the current conditions in Nairobi.", "get_weather", ["Nairobi"]),
    ("Add 17 and 25.", "add", [17, 25]),
    ("What is 1234 plus 4321?", "add", [1234, 4321]),
    ("Give me the sum of 2.5 and 0.75.", "add", [2.5, 0.75]),
    ("Add -8 and 3.", "add", [-8, 3]),
    ("Compute 900 + 99.", "add", [900, 99]),
    ("I had 12 apples and got 30 more. How many now?", "add", [12, 30]),
    ("Total of 7 and 0?", "add", [7, 0]),
    ("Read the file notes.txt.", "read_file", ["notes.txt"]),
    ("What does /etc/hostname contain?", "read_file", ["/etc/hostname"]),
    ("Show me src/main.py.", "read_file", ["src/main.py"]),
    ("Open README.md for me.", "read_file", ["README.md"]),
    ("I need the contents of data/2024.csv.", "read_file", ["data/2024.csv"]),
    ("Print the file todo.md.", "read_file", ["todo.md"]),
    ("Look inside config.yaml.", "read_file", ["config.yaml"]),
    ("Set a timer for 5 minutes.", "set_timer", [5]),
    ("Start a 45 minute timer.", "set_timer", [45]),
    ("Remind me in ten minutes.", "set_timer", [10]),
    ("My eggs need 7 minutes. Time them.", "set_timer", [7]),
    ("Timer: 90 minutes.", "set_timer", [90]),
    ("Set a timer for half an hour.", "set_timer", [30]),
    ("Wake me in 20 minutes.", "set_timer", [20]),
    ("Count down 3 minutes.", "set_timer", [3]),
    ("Who wrote Hamlet?", None, []),
    ("Say hello in French.", None, []),
    ("Thank you, that is all.", None, []),
    ("Name a mammal that can fly.", None, []),
    ("What colour do blue and yellow make?", None, []),
    ("Give me a word that rhymes with cat.", None, []),
    ("What is the capital of Spain?", None, []),
    ("Good morning!", None, []),
    ("What does CPU stand for?", None, []),
    ("Is a tomato a fruit?", None, []),
]


def parsed(call: dict) -> tuple[str, object] | None:
    """The call, if it names a tool and fits its schema."""
    name = call["function"]["name"]
    try:
        arguments = json.loads(call["function"]["arguments"])
    except ValueError:
        return None
    return (name, arguments) if name in SCHEMAS and jsonschema_rs.is_valid(SCHEMAS[name], arguments) else None


def score(server: Proxy, tool_choice: str) -> Counter[str]:
    counts = Counter[str]()
    for question, tool, values in QUESTIONS:
        if tool is None and tool_choice == "required":
            continue
        messages = [{"role": "user", "content": question}]
        response = server.chat(messages=messages, tools=TOOLS, tool_choice=tool_choice, temperature=0, max_tokens=64)
        counts["errors"] += response.status_code != 200
        made = response.json()["choices"][0]["message"].get("tool_calls", []) if response.status_code == 200 else []
        calls = list(map(parsed, made))
        if tool is None:
            counts["false"] += bool(calls)
        else:
            counts["valid"] += bool(calls) and all(calls)
            counts["right"] += calls == [(tool, dict(zip(PARAMETERS[tool][1], values, strict=True)))]
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=["135M", "360M", "1.7B"])
    parser.add_argument("template", choices=["own", "hermes"], help="the model's own has no place for tools")
    parser.add_argument("tool_choice", choices=["auto", "required"])
    options = parser.parse_args()
    flags = ("--chat-template-file", HERMES_TEMPLATE) if options.template == "hermes" else ()
    with llama_server("llama-server", smollm(options.size), *flags) as url, in_thread(url) as proxy:
        for way, server in (("alone", Proxy(url)), ("through toolmend", proxy)):
            counts = score(server, options.tool_choice)
            print(
                f"{way}:",
                ", ".join(f"{counts[key]} {key}" for key in ("valid", "right", "false", "errors")),
                flush=True,
            )


if __name__ == "__main__":
    main()
