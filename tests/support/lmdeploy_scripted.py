"""LMDeploy's real api_server on a CPU. Only the GPU token generator is replaced, by one that follows a script.

    python lmdeploy_scripted.py STATE [--name Llama-3.1-8B] [--template FILE] [--eos TOKEN] --server-port PORT [FLAGS]

It runs in an environment that `scripts/engines` makes, and starts in 10 to 30 s.
FLAGS go to `lmdeploy serve api_server` as they are. It listens on 127.0.0.1 and serves the model `m`. The tokenizer is
SmolLM2's, with other families' marker tokens added. 0.6 ignores --template, and picks one of its own by --name.

Write a JSON list to STATE/replies.json. Each generation takes the first entry, and the last entry stays. An entry is
the reply's text, or an object with `text` and, optionally, `fail` (an engine fault follows the text) and `bound` (the
text to give under a JSON Schema, which does not bind the script otherwise). One-token requests (probes) take nothing.
Each generation adds a line with its prompt and settings to STATE/seen.jsonl.
"""

import argparse
import asyncio
import copy
import json
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import lmdeploy.archs
from lmdeploy.cli import run
from lmdeploy.messages import EngineOutput, ResponseType
from transformers import AddedToken, AutoConfig, AutoTokenizer

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
SPECIAL = [
    "<|begin_of_text|>",
    "<|end_of_text|>",
    "<|start_header_id|>",
    "<|end_header_id|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|python_tag|>",
    "<|action_start|>",
    "<|action_end|>",
    "<|plugin|>",
    "[TOOL_CALLS]",
    "[ARGS]",
]
ORDINARY = ["<think>", "</think>", "<tool_call>", "</tool_call>"]


def write_model(folder: Path, template: Path | None, eos: str) -> None:
    """A model folder without weights."""
    tokenizer = AutoTokenizer.from_pretrained(BASE)
    tokenizer.add_special_tokens({"additional_special_tokens": SPECIAL, "eos_token": eos})
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in ORDINARY])
    if template:
        tokenizer.chat_template = template.read_text()
    tokenizer.save_pretrained(folder)
    config = AutoConfig.from_pretrained(BASE, vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id)
    config.save_pretrained(folder)


class Scripted:
    """Stands in for the backend engine, and for each of its request handles."""

    def __init__(self, state: Path, folder: str, config: Any, *, old: bool) -> None:
        self.state, self.engine_config, self.old = state, config, old
        self.tokenizer = lmdeploy.Tokenizer(folder)
        self.plain = AutoTokenizer.from_pretrained(folder)

    def create_instance(self) -> "Scripted":
        return copy.copy(self)

    def close(self) -> None: ...
    def get_schedule_metrics(self) -> None: ...
    async def async_cancel(self, session_id: int) -> None: ...
    async def async_end(self, session_id: int) -> None: ...

    async def get_health_status(self) -> dict[str, Any]:
        return {"alive": True, "message": "", "schedule_metrics": None}

    def next_reply(self) -> dict[str, Any]:
        script = self.state / "replies.json"
        first, *rest = json.loads(script.read_text())
        if rest:
            script.write_text(json.dumps(rest))
        return first if isinstance(first, dict) else {"text": first}

    async def async_stream_infer(
        self, session_id: int, input_ids: list[int], gen_config: Any, **_: object
    ) -> AsyncIterator[Any]:
        limit, stops = gen_config.max_new_tokens, gen_config.stop_token_ids or []
        reply = {"text": "Hello there."} if limit == 1 else self.next_reply()
        seen = {"prompt": self.plain.decode(input_ids), "tokens": len(input_ids), "max_tokens": limit}
        with (self.state / "seen.jsonl").open("a") as log:
            shown = ("response_format", "temperature", "top_p", "top_k", "min_p", "repetition_penalty")
            print(json.dumps(seen | {name: getattr(gen_config, name, None) for name in shown}), file=log)
        limit = min(limit, int(sys.argv[sys.argv.index("--session-len") + 1]) - len(input_ids))  # as a generator does
        bound = (gen_config.response_format or {}).get("type") == "json_schema" and reply.get("bound")
        ids = self.plain.encode(bound or reply["text"], add_special_tokens=False)
        ids += [] if reply.get("fail") else [self.plain.eos_token_id]
        for count, token in enumerate(ids, 1):
            await asyncio.sleep(0)
            stopped = token in stops or token == self.plain.eos_token_id
            status = ResponseType.FINISH if stopped or count == limit else ResponseType.SUCCESS
            if self.old:  # 0.6 reports all tokens so far, without the one that stopped it
                yield EngineOutput(status, ids[: count - stopped], count - stopped)
            else:
                yield EngineOutput(status, [token])
            if status is ResponseType.FINISH:
                return
        yield EngineOutput(ResponseType.ENGINE_STOP_ERROR, [], *([0] if self.old else []))


def replace_backend(state: Path, *, old: bool) -> None:
    if old:
        from lmdeploy.serve.async_engine import AsyncEngine
    else:
        from lmdeploy.serve.core import AsyncEngine

    def build(server: Any, model_path: str, backend_config: Any, **_: object) -> Scripted:
        server.engine = Scripted(state, model_path, backend_config, old=old)
        server.backend_config, server.hf_tm_cfg = backend_config, AutoConfig.from_pretrained(model_path)
        return server.engine

    AsyncEngine._build_turbomind = AsyncEngine._build_pytorch = build
    lmdeploy.archs.autoget_backend = lambda *_, **__: "turbomind"  # its choice for Llama and Qwen on a GPU


def main() -> None:
    parser = argparse.ArgumentParser(description="LMDeploy's api_server with scripted replies.", allow_abbrev=False)
    parser.add_argument("state", type=Path, help="a folder for the model, replies.json and seen.jsonl")
    parser.add_argument("--name", default="model", help="the model folder's name")
    parser.add_argument("--template", type=Path, help="a Jinja chat template")
    parser.add_argument("--eos", default="<|im_end|>", help="the token that ends a turn")
    own, flags = parser.parse_known_args()
    write_model(own.state / own.name, own.template, own.eos)
    (own.state / "replies.json").write_text('["Hello."]')
    (own.state / "seen.jsonl").write_text("")
    old = lmdeploy.version_info < (0, 7)
    replace_backend(own.state, old=old)
    fixed = ["--server-name", "127.0.0.1", "--model-name", "m", "--max-batch-size", "8"]
    fixed += [] if old else ["--disable-metrics"]  # the script keeps no statistics
    sys.argv = ["lmdeploy", "serve", "api_server", str(own.state / own.name), *flags, *fixed]
    run()


if __name__ == "__main__":
    main()
