"""Tries the chat templates in trl's wheel on the real vLLM."""

import json
import re
from collections.abc import Iterator
from functools import partial

from tests.support.proxy import in_thread
from tests.support.rendered_replies import (
    ASK,
    BASE,
    CASES,
    CHAT,
    CONTROL,
    OSLO,
    RESULT,
    THOUGHT,
    derive,
    post,
    reading,
    turn,
)
from tests.support.scripted_server import templates
from tests.support.vllm import FAMILIES as TESTED
from tests.support.vllm import Vllms, tokens

# The names of each family's templates, and vLLM's tool parser and reasoning parser for it.
FAMILIES = {
    "DeepSeek V3 and R1": ("deepseekv3|deepseek_r1", "deepseek_v3", "deepseek_r1"),
    "DeepSeek V4.1": ("deepseekv4_1", "deepseek_v41", "deepseek_v41"),
    "Gemma 4": ("gemma4|diffusion_gemma", "gemma4", "gemma4"),
    "GLM-4.5": ("glm4moe", "glm45", "glm45"),
    "GLM-4.7 to 5.2": ("glm4_7|glm5$|glm5_[12]", "glm47", "glm47"),
    "GLM-5.3": ("glm5_3", "glm47", "glm47"),
    "gpt-oss": ("gptoss", "openai", "openai_gptoss"),
    "Inkling": ("inkling", "inkling", "inkling"),
    "Laguna": ("laguna", "poolside_v1", "poolside_v1"),
    "LFM2 and 2.5": ("lfm2_(2|v2)", "lfm2", ""),
    "Llama 3.1 and 3.2": ("llama3_[12]", "llama3_json", ""),
    "Mistral": ("mistral_(large|medium|v2)", "mistral", ""),
    "Muse Glimmer": ("muse_glimmer", "muse_glimmer", "muse_glimmer"),
    "Muse Spark": ("muse_spark", "musespark", "musespark"),
    "Nemotron 3": ("nemotron_3", "qwen3_coder", "nemotron_v3"),
    "OLMo 3": ("olmo3_instruct", "olmo3", ""),
    "Qwen2.5 and 3 Instruct": ("qwen2_5($|_base|_v2)|qwen3_(instruct|vl)", "hermes", ""),
    "Qwen3": ("qwen3($|_v2|_thinking)", "hermes", "qwen3"),
    "Qwen3 Coder": ("qwen3_coder", "qwen3_coder", ""),
    "Qwen3.5 to 3.8": ("qwen3_[568]", "qwen3_coder", "qwen3"),
}
ORDINARY_TOKENS = re.compile(r"</?(?:think|tool_call|arg_key|arg_value|function_calls|assistant)>|｜DSML｜")
SECOND_TURN = [ASK, turn("", [OSLO], THOUGHT), {"role": "tool", "tool_call_id": "a1b2c3d40", "content": RESULT}]


def templates_of(python: str, family: str) -> dict[str, str]:
    """Those that render calls. The ones for training only mark the same text."""
    texts = {path.stem: path.read_text("utf-8") for path in sorted(templates(python).glob("*.jinja"))}
    named = (name for name in texts if re.match(FAMILIES[family][0], name) and not name.endswith("_training"))
    return {name: texts[name] for name in named if "tool_calls" in texts[name]}


def model_for(texts: dict[str, str]) -> tuple:
    """Returns the flags that make a model with the markers of these templates as tokens."""
    if "gptoss" in texts:
        return TESTED["gpt-oss"].model
    together = "".join(texts.values())
    ordinary = set(ORDINARY_TOKENS.findall(together))
    special = set(CONTROL.findall(together)) - ordinary
    return *tokens("--special", *sorted(special)), *tokens("--added", *sorted(ordinary))


def rendered(port: int, template: dict, body: dict) -> str:
    ids = post(port, "/tokenize", body | template).get("tokens")
    return post(port, "/detokenize", {"tokens": ids})["prompt"] if ids else ""


def faults_in(engine, proxy, text: str, *, direct: bool) -> tuple[dict, dict, int]:
    """Returns what fails through toolmend, what fails with vLLM's parsers, and the number of replies."""
    port = int(engine.url.rpartition(":")[2])
    template = {"chat_template": text}
    render = partial(rendered, port, template)
    cases = {name: case for name in CASES if (case := derive(render, name))}
    ours, theirs = {}, {}
    for name, case in cases.items():
        engine.script({"text": case.reply, "pause": 0})
        for way, faults in ((proxy.port, ours), (port, theirs))[: 1 + direct]:
            if (got := reading(post(way, CHAT, case.body | template))) != case.expected:
                faults[name] = {"reply": case.reply, "got": got}
    for name, body in {"first": BASE, "second": BASE | {"messages": SECOND_TURN}}.items():
        engine.script("Done.")
        answer = post(proxy.port, CHAT, body | template)
        prompt, own = "".join(engine.prompts()[:1]), render(body)
        needed = ["About-get_weather", *(["Oslo", RESULT] if name == "second" else [])]
        must_be_vllms = all(word in own for word in needed) and "Parameters in full" not in prompt
        if "error" in answer or not all(word in prompt for word in needed) or (must_be_vllms and prompt != own):
            ours[name] = {"got": answer.get("error"), "ours": prompt, "theirs": own}
    if call := cases.get("string"):
        engine.script({"text": call.reply, "bound": json.dumps({"name": OSLO[0], "arguments": OSLO[1]}), "pause": 0})
        forced = call.body | template | {"tool_choice": "required", "parallel_tool_calls": False}
        if not isinstance(got := reading(post(proxy.port, CHAT, forced)), list) or got[2] != [list(OSLO)]:
            ours["forced"] = {"got": got}
    return ours, theirs, len(cases)


def examine(forks: Vllms, texts: dict[str, str], *parsers: str) -> Iterator[tuple[str, dict, dict, int]]:
    """One server takes all these templates, each as an option of the request."""
    flags = (*model_for(texts), "--trust-request-chat-template", *parsers)
    with forks.server(next(iter(texts)), *flags) as engine, in_thread(engine.url) as proxy:
        for name, text in texts.items():
            yield name, *faults_in(engine, proxy, text, direct=bool(parsers))
