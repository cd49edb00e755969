"""What `--help` shows besides each option's own description."""

COMMANDS = {
    "serve": "Run the proxy in front of one engine or several.",
    "demo": "Show the proxy at work on recorded replies. It needs no model.",
    "doctor": "Try an engine, directly and through toolmend, and say what to change.",
    "compare": "Send the same requests to an engine directly and through toolmend, and say what changed.",
    "parse": "Read one raw reply, and print the message and the repairs made.",
    "replay": "Run recordings through today's code, with no engine, and show what differs.",
}
USAGE = {
    "serve": "(--upstream URL | --config FILE) [options]",
    "demo": "[options]",
    "doctor": "(--upstream URL | --config FILE) [options]",
    "compare": "(--upstream URL | --config FILE) [options] [REQUESTS ...]",
    "parse": "[options] [FILE]",
    "replay": "[options] RECORDING ...",
}
EXAMPLES = {
    "": (
        ("see it at work, with no model", "demo"),
        ("check your engine", "doctor --upstream http://127.0.0.1:8000"),
        ("see what it changes on your model", "compare --upstream http://127.0.0.1:8000"),
        ("run it, and give clients http://127.0.0.1:8787/v1", "serve --upstream http://127.0.0.1:8000"),
    ),
    "serve": (
        ("clients then use http://127.0.0.1:8787/v1", "serve --upstream http://127.0.0.1:8000"),
        (
            "one model for every name, and the inspector",
            "serve --upstream 127.0.0.1:11434 --upstream-model qwen3 --inspect",
        ),
        ("several engines, for other machines too", "serve --config team.toml --host 0.0.0.0 --api-key SECRET"),
    ),
    "demo": (("five replies and their repairs", "demo"), ("try your own client and the inspector", "demo --serve")),
    "doctor": (
        ("the engine's first model", "doctor --upstream http://127.0.0.1:8000"),
        ("every model of a file", "doctor --config team.toml --json"),
    ),
    "compare": (
        ("a small built-in set", "compare --upstream http://127.0.0.1:8000"),
        ("what `serve --record turns` has kept", "compare --upstream http://127.0.0.1:8000 turns --concurrency 4"),
        ("a deploy check", "compare --upstream http://127.0.0.1:8000 cases.jsonl --repeats 3 --keep changed --json"),
    ),
    "parse": (("a reply that was saved to a file", "parse reply.txt --tools tools.json"),),
    "replay": (("a folder of recordings", "replay turns"), ("a copy for a bug report", "replay turn.jsonl --redact")),
}
_PLACEHOLDERS = {
    "URL": ("upstream",),
    "FILE": ("file", "config", "dialect_file", "upstream_ca", "tools"),
    "FOLDER": ("record", "keep"),
    "RECORDING": ("files",),
    "NAME": ("model", "upstream_model", "dialect"),
    "KEY": ("api_key", "upstream_api_key"),
    "ADDRESS": ("host",),
    "ORIGIN": ("cors_origin",),
    "NUMBER": ("temperature",),
    "SIZE": ("max_body", "body_memory", "store_memory", "max_held", "record_limit"),
    "N": ("reask", "max_context", "reasoning_budget", "max_streams", "concurrency", "repeats", "tolerate"),
}


def placeholder(name: str) -> str:
    if name.endswith(("timeout", "delay", "keep_alive", "_age")):
        return "SECONDS"
    return next((word for word, names in _PLACEHOLDERS.items() if name in names), name.upper())


def epilog(command: str) -> str:
    examples = [f"  # {purpose}\n  toolmend {arguments}" for purpose, arguments in EXAMPLES[command]]
    more = "Every option is also a variable: --some-option is TOOLMEND_SOME_OPTION."
    return "\n".join(["examples:", *examples, "", more if command else "`toolmend COMMAND --help` lists its options."])
