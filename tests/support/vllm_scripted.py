"""vLLM's real API server on a CPU. Only the engine core (scheduler and model) is replaced, by a script.

    python vllm_scripted.py STATE [--tokenizer NAME] [--template FILE] [--eos TOKEN] [--special TOKEN]...
        [--added TOKEN]... [--defaults JSON] [--model-type TYPE] --port PORT [FLAGS]

Its imports take most of the time and memory. So without arguments it reads one JSON list of them from each line of
its input, forks a server for that, and prints the server's process id.
FLAGS go to vLLM as they are. It listens on 127.0.0.1 and serves the model `m`. Validation, rendering, /tokenize, the
detokenizer, stop strings, parsers, usage, errors and aborts are vLLM's own. The messages to the core are private, so
another version may need changes.

STATE/replies.json is a list. Each generation takes the first entry, and the last one stays. A generation of one token
is taken for a probe, and takes none. An entry is a text, or an object with `text` and any of: `bound`, the text to
write instead under a grammar that binds at once; `pause`, the seconds per token; `fail`, to end with an error.
STATE/seen.jsonl gets a line for each generation, and STATE/aborted.jsonl for each abort.

A grammar is validated but not obeyed, nor is `thinking_token_budget`. Cached tokens and logprobs are made up, and
`logprob_token_ids` and `prompt_logprobs` do not work.
"""

import argparse
import asyncio
import gc
import importlib
import json
import os
import shutil
import signal
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

os.environ |= {"VLLM_TARGET_DEVICE": "cpu", "VLLM_HOST_IP": "127.0.0.1", "VLLM_NO_USAGE_STATS": "1"}
os.environ |= {"DO_NOT_TRACK": "1", "OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}

import numpy as np
from transformers import AddedToken, AutoConfig, AutoTokenizer
from vllm.entrypoints.launchers.api_server import entry
from vllm.model_executor.models import registry
from vllm.platforms import current_platform
from vllm.reasoning import ReasoningParserManager
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, FinishReason
from vllm.v1.engine.core_client import EngineCoreClient
from vllm.v1.metrics.stats import PrefillStats
from vllm.v1.outputs import LogprobsLists

Json = dict[str, Any]
BLOCK = 16
GRAMMARS = ("json", "json_object", "structural_tag", "grammar", "regex", "choice")


def write_model(folder: Path, own: argparse.Namespace) -> None:
    """A model folder without weights."""
    tokenizer = AutoTokenizer.from_pretrained(own.tokenizer)
    for tokens, special in ((own.special, True), (own.added, False)):
        tokenizer.add_tokens([AddedToken(token, normalized=False, special=special) for token in tokens], special)
    if own.eos:
        tokenizer.add_special_tokens({"eos_token": own.eos})
    if own.template:
        tokenizer.chat_template = own.template.read_text()
    shutil.rmtree(folder, ignore_errors=True)
    tokenizer.save_pretrained(folder)
    ends = {"eos_token_id": tokenizer.eos_token_id}
    sizes = {"vocab_size": len(tokenizer), "max_position_embeddings": 4096}
    config = AutoConfig.for_model(own.model_type, architectures=["LlamaForCausalLM"], dtype="bfloat16", **sizes, **ends)
    config.save_pretrained(folder)
    (folder / "generation_config.json").write_text(json.dumps(ends | own.defaults))


class ScriptedCore:
    """Stands where vLLM's server keeps its connection to the engine core."""

    def __init__(self, state: Path, config: Any, renderer: Any) -> None:
        self.state, self.config, self.tokenizer = state, config, renderer.tokenizer
        self.resources = SimpleNamespace(engine_dead=False, stop_requested=False)
        self.engine_ranks_managed, self.engine_status = [0], {"status": "healthy"}
        self.outputs: asyncio.Queue[EngineCoreOutputs] = asyncio.Queue()
        self.running: dict[str, asyncio.Task[None]] = {}
        self.cache: list[tuple[object, list[int]]] = []

    def __getattr__(self, name: str) -> Any:
        """Housekeeping, such as loading an adapter or clearing a cache, just succeeds."""
        return (lambda *_, **__: asyncio.sleep(0, True)) if name.endswith("_async") else lambda *_, **__: ()

    async def get_supported_tasks_async(self) -> tuple[str]:
        return ("generate",)

    async def get_output_async(self) -> EngineCoreOutputs:
        return await self.outputs.get()

    async def add_request_async(self, request: Any) -> None:
        self.running[request.request_id] = asyncio.create_task(self.generate(request))

    async def abort_requests_async(self, ids: list[str]) -> None:
        for name in ids:
            if (task := self.running.pop(name, None)) and task.cancel():
                self.log("aborted", {"id": name})

    def log(self, name: str, line: Json) -> None:
        with (self.state / f"{name}.jsonl").open("a") as file:
            print(json.dumps(line), file=file)

    def next_reply(self) -> Json:
        first, *rest = json.loads((self.state / "replies.json").read_text())
        if rest:
            (self.state / "replies.json").write_text(json.dumps(rest))
        return first if isinstance(first, dict) else {"text": first}

    def binds_at_once(self, request: Any, prompt: list[int]) -> bool:
        """With a reasoning parser, a grammar waits until that parser says that the thought is over."""
        name = self.config.structured_outputs_config.reasoning_parser
        if not name or request.reasoning_ended is not None:
            return not name or request.reasoning_ended
        parser = ReasoningParserManager.get_reasoning_parser(name)
        return parser(tokenizer=self.tokenizer, **request.reasoning_parser_kwargs or {}).is_reasoning_end(prompt)

    async def generate(self, request: Any) -> None:
        settings, prompt = request.sampling_params, [int(token) for token in request.prompt_token_ids]
        lora = request.lora_request and request.lora_request.lora_name
        owner, context = (lora, request.cache_salt), list(prompt)
        shared = [common_length(prompt[:-1], old) for key, old in self.cache if key == owner]
        cached = max(shared, default=0) // BLOCK * BLOCK
        self.cache = [*self.cache[-63:], (owner, context)]
        grammar = {kind: form for kind in GRAMMARS if (form := getattr(settings.structured_outputs, kind, None))}
        bound = bool(grammar) and self.binds_at_once(request, prompt)
        seen = {"id": request.request_id, "prompt": self.tokenizer.decode(prompt), "ids": prompt, "cached": cached}
        seen |= {"grammar": grammar, "bound": bound, "lora": lora, "salt": owner[1], "priority": request.priority}
        shown = ("max_tokens", "min_tokens", "temperature", "top_p", "top_k", "seed", "stop", "thinking_token_budget")
        shown += ("min_p", "presence_penalty", "frequency_penalty", "repetition_penalty", "logit_bias", "extra_args")
        seen |= {"stop_token_ids": sorted(settings.stop_token_ids or ())}
        self.log("seen", seen | {name: getattr(settings, name) for name in shown})
        reply = {"text": "Hello."} if settings.max_tokens == 1 else self.next_reply()
        tokens = self.tokenizer.encode((bound and reply.get("bound")) or reply["text"], add_special_tokens=False)
        tokens += [] if reply.get("fail") else [self.tokenizer.eos_token_id]
        for count, token in enumerate(tokens, 1):
            await asyncio.sleep(reply.get("pause", 0.001))
            context.append(token)
            output = EngineCoreOutput(request.request_id, [token])
            if count == 1:
                output.prefill_stats = PrefillStats()
                output.prefill_stats.set(len(prompt), cached, 0)
            if token == self.tokenizer.eos_token_id:
                output.finish_reason = FinishReason.STOP
            elif token in (settings.stop_token_ids or ()):
                output.finish_reason, output.stop_reason = FinishReason.STOP, token
            elif count >= settings.max_tokens or len(context) >= self.config.model_config.max_model_len:
                output.finish_reason = FinishReason.LENGTH
            elif count == len(tokens):
                output.finish_reason = FinishReason.ERROR
            self.outputs.put_nowait(with_logprobs(output, settings.logprobs))
            if output.finished:
                break
        self.running.pop(request.request_id, None)


def common_length(first: list[int], second: list[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(first), len(second)))


def with_logprobs(output: Any, top: int | None) -> Any:
    outputs = EngineCoreOutputs(outputs=[output])
    if top is not None:
        ids = (output.new_token_ids * 2 + list(range(64, 64 + top)))[: top + 1]
        values = [-max(0.5, place - 1.0) for place in range(top + 1)]
        table = LogprobsLists(np.array([ids]), np.array([values]), np.array([1]))
        if hasattr(outputs, "packed_logprobs"):
            outputs.packed_logprobs = table._replace(cu_num_generated_tokens=[0, 1])
        else:
            output.new_logprobs = table
    return outputs


def main() -> None:
    parser = argparse.ArgumentParser(description="vLLM's server with scripted replies.", allow_abbrev=False)
    parser.add_argument("state", type=Path, help="a folder for the model, the replies and the logs")
    parser.add_argument("--tokenizer", default="ibm-granite/granite-4.0-350m", help="a name on the hub, or a folder")
    parser.add_argument("--model-type", default="llama", help="`gpt_oss` makes vLLM render with Harmony")
    parser.add_argument("--template", type=Path, help="a Jinja chat template")
    parser.add_argument("--eos", help="the token that ends a turn")
    parser.add_argument("--special", action="append", default=[], help="a token to add as a special one")
    parser.add_argument("--added", action="append", default=[], help="a token to add as an ordinary one")
    parser.add_argument("--defaults", type=json.loads, default={}, help="JSON for generation_config.json")
    own, flags = parser.parse_known_args()
    write_model(own.state / "model", own)
    for name, text in (("replies.json", '["Hello."]'), ("seen.jsonl", ""), ("aborted.jsonl", "")):
        (own.state / name).write_text(text)
    EngineCoreClient.make_async_mp_client = lambda vllm_config, renderer, **_: ScriptedCore(
        own.state, vllm_config, renderer
    )
    type(current_platform).check_and_update_config = lambda *_: None  # it prepares workers, and there are none
    registry._run_in_subprocess = lambda inspect: inspect()  # a second interpreter would import everything again
    sys.argv[1:] = ["--model", str(own.state / "model"), "--served-model-name", "m", *flags, "--host", "127.0.0.1"]
    entry.main()


def fork_servers() -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for name in ("vllm.model_executor.models.llama", "xgrammar"):  # a server imports these when it starts
        importlib.import_module(name)
    gc.freeze()  # or each server's collector would copy the shared pages
    for line in sys.stdin:
        sys.argv[1:] = json.loads(line)
        if server := os.fork():
            print(server, flush=True)
            continue
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        with Path(sys.argv[1], "engine.log").open("w") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        return main()
    return None


if __name__ == "__main__":
    main() if sys.argv[1:] else fork_servers()
