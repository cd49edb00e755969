"""vLLM's real server, with the templates and control tokens of four families of models."""

import json
import os
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.support.llamacpp import MODELS
from tests.support.proxy import accepts, eventually, free_port
from tests.support.scripted_server import ScriptedServer, environment, templates

GPT_OSS_TOKENIZER = MODELS / "gpt-oss-tokenizer"
FLAGS = ("no parser", "tool parser", "reasoning parser", "both parsers")


@dataclass(frozen=True)
class Family:
    """`thought`, `answer` and `call` are the parts of a reply as these models write them."""

    template: str
    tool_parser: str
    reasoning_parser: str
    model: tuple
    thought: str
    call: str
    answer: str = "{}"

    def flags(self, parsers):
        tool = ("--enable-auto-tool-choice", "--tool-call-parser", self.tool_parser)
        reasoning = ("--reasoning-parser", self.reasoning_parser)
        return dict(zip(FLAGS, [(), tool, reasoning, tool + reasoning], strict=True))[parsers]


def tokens(kind, *texts):
    return tuple(word for text in texts for word in (kind, text))


_QWEN = (
    *("--eos", "<|im_end|>", "--special", "<|im_start|>"),
    *tokens("--added", "<think>", "</think>", "<tool_call>", "</tool_call>"),
)
_GEMMA = (
    *("--eos", "<turn|>", *tokens("--special", "<|turn>", "<|channel>", "<channel|>", "<|think|>", '<|"|>')),
    *tokens("--special", "<|tool_call>", "<tool_call|>", "<|tool>", "<tool|>", "<|tool_response>", "<tool_response|>"),
    *("--default-chat-template-kwargs", '{"enable_thinking": true}'),
)
_GPT_OSS = ("--tokenizer", GPT_OSS_TOKENIZER, "--model-type", "gpt_oss")
FAMILIES = {
    "Qwen3": Family(
        *("qwen3", "hermes", "qwen3", _QWEN, "<think>\n{}\n</think>\n\n"),
        '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Oslo"}}\n</tool_call>',
    ),
    "Qwen3.6": Family(
        *("qwen3_6", "qwen3_coder", "qwen3", _QWEN, "{}\n</think>\n\n"),
        "<tool_call>\n<function=get_weather>\n<parameter=city>\nOslo\n</parameter>\n</function>\n</tool_call>",
    ),
    "Gemma 4": Family(
        *("gemma4", "gemma4", "gemma4", _GEMMA, "<|channel>thought\n{}\n<channel|>"),
        '<|tool_call>call:get_weather{city:<|"|>Oslo<|"|>}<tool_call|>',
    ),
    "gpt-oss": Family(
        *("gptoss", "openai", "openai_gptoss", (*_GPT_OSS, "--defaults", '{"eos_token_id": [200002, 199999, 200012]}')),
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant",
        '<|channel|>commentary to=functions.get_weather <|constrain|>json<|message|>{"city": "Oslo"}<|call|>',
        "<|channel|>final<|message|>{}",
    ),
}


class Vllms:
    """One process that has imported vLLM, and forks each server."""

    def __init__(self, python):
        self.python = python

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory()
        command = [self.python, Path(__file__).with_name("vllm_scripted.py")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._parent = subprocess.Popen(command, env=environment(self._folder.name), **pipes)
        return self

    def __exit__(self, *error):
        self._parent.communicate(timeout=60)
        self._folder.cleanup()

    @contextmanager
    def server(self, template, *flags):
        if GPT_OSS_TOKENIZER in flags and not (GPT_OSS_TOKENIZER / "tokenizer_config.json").exists():
            MODELS.mkdir(parents=True, exist_ok=True)
            script = Path(__file__).with_name("gptoss_tokenizer.py")
            subprocess.run([self.python, script, GPT_OSS_TOKENIZER], env=environment(self._folder.name), check=True)
        state, port = Path(tempfile.mkdtemp(dir=self._folder.name)), free_port()
        arguments = [state, "--template", templates(self.python) / f"{template}.jinja", *flags, "--port", port]
        print(json.dumps(list(map(str, arguments))), file=self._parent.stdin, flush=True)
        pid = int(next(line for line in self._parent.stdout if line.strip().isdecimal()))
        try:
            eventually(lambda: accepts(port) or not Path(f"/proc/{pid}").exists(), 300)
            assert accepts(port), (state / "engine.log").read_text()[-3000:]
            yield ScriptedServer(f"http://127.0.0.1:{port}", state)
        finally:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
