"""The table of dialects: how each family of models writes calls, reasoning, frames and the end of its turn.

Markers are templates, as `scan/markers.py` describes them. A dialect with several spellings has several entries.
Where they share a marker, the first one whose shape fits the body gives its name to the call.
"""

from dataclasses import dataclass, replace
from enum import StrEnum

from proxy.core.dialects.harmony import MESSAGE_ENDS, RESULT_OPENER

Pair = tuple[str, str]


class Shape(StrEnum):
    """How the body of a call is written."""

    OBJECT = "object"
    NAMED_JSON = "named_json"
    TAGS = "tags"
    KEY_VALUE = "key_value"
    EXPRESSION = "expression"


@dataclass(frozen=True)
class Dialect:
    """One way of writing calls. Its fields are the keys of a dialect file, and docs/dialects.md explains each."""

    name: str
    shape: Shape
    models: str = ""
    also: Shape | None = None
    wrappers: tuple[Pair, ...] = ()
    separators: tuple[str, ...] = ()
    call: Pair | None = None
    parameter: Pair | None = None
    hint: str = ""
    value_opener: str = ""
    quote: str = ""
    bare: bool = False
    loose: bool = False
    framed: bool = False
    nested: bool = False
    cdata: bool = False
    entities: bool = False
    thinking: tuple[Pair, ...] = ()
    answer: tuple[Pair, ...] = ()
    thinking_frames: tuple[Pair, ...] = ()
    frames: tuple[str, ...] = ()
    call_frames: tuple[str, ...] = ()
    message_ends: tuple[str, ...] = ()
    ends: tuple[str, ...] = ()
    results: tuple[str, ...] = ()
    leads: tuple[str, ...] = ()


def _tag(name: str) -> Pair:
    return f"<{name}>", f"</{name}>"


def _named(tag: str) -> Pair:
    return f"<{tag} name = {{name}}>", f"</{tag}>"


def _plamo(name: str) -> Pair:
    return f"<|plamo:begin_{name}:plamo|>", f"<|plamo:end_{name}:plamo|>"


def _element(name: str, attribute: str = "") -> Pair:
    return f"<|open|>{name}{attribute and f' {attribute}={{name}}'}<|sep|>", f"<|close|>{name}<|sep|>"


def _invoke(dialect: Dialect, prefix: str = "") -> Dialect:
    return replace(dialect, call=_named(f"{prefix}invoke"), parameter=_named(f"{prefix}parameter"))


def _pairs(dialect: Dialect, tag: str = "{}", word: str = "arg") -> Dialect:
    key = _tag(tag.replace("{}", f"{word}_key"))
    value = _tag(tag.replace("{}", f"{word}_value"))
    return replace(dialect, parameter=(f"{key[0]}{{name}}{key[1]}", value[1]), value_opener=value[0])


def _dsml(prefix: str, *ends: str) -> Dialect:
    wrappers = tuple(_tag(f"{prefix} {name}") for name in ("function_calls", "tool_calls", "calls"))
    return _invoke(Dialect("dsml", TAGS, "DeepSeek V3.2, V4; GigaChat 3.5", wrappers=wrappers, ends=ends), f"{prefix} ")


OBJECT, NAMED_JSON, TAGS, KEY_VALUE, EXPRESSION = Shape
FENCE = "```"
TURN_HEADERS = (
    *("<|im_start|>user", "<|im_start|>system", "<|im_user|>", "<|user|>", "<｜User｜>", "<|USER_TOKEN|>"),
    *("<|start_header_id|>user", "<|header_start|>user", "<|start_of_role|>user", "<|start|>user"),
    *("<start_of_turn>user", "<|turn>user"),
)
"""How common templates begin a turn that is not the model's. A template that can be rendered also teaches its own."""
OWN_HEADERS = (
    *("<|im_start|>assistant\n", "<start_of_turn>model\n", "<|turn>model\n", "<|assistant|>", "<｜Assistant｜>"),
    *("<|start_header_id|>assistant<|end_header_id|>", "<|start_of_role|>assistant<|end_of_role|>"),
    "<|header_start|>assistant<|header_end|>",
)
"""How they begin the model's own turn. The prompt has written that already, and a model may write it again."""
_TOOL_CALL = _tag("tool_call")
_FUNCTION = ("<function = {name}>", "</function>")
_PARAMETER = ("<parameter = {name}>", "</parameter>")
_DEEPSEEK = (("<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"), ("<｜tool▁call▁begin｜>", "<｜tool▁call▁end｜>"))
_M3 = "]<]minimax[>["

# fmt: off
DIALECTS = (
    Dialect("hermes", OBJECT, "Qwen 2.5, Qwen 3, QwQ, Hermes, Granite 4, ERNIE 4.5", wrappers=(_TOOL_CALL,),
            thinking=(_tag("think"),), answer=(_tag("response"),), ends=("<|im_end|>", "<|end_of_text|>", "<sep>")),
    Dialect("hermes", OBJECT, wrappers=(_tag("tool_response"), _tag("tools")), loose=True,
            results=("<tool_response>", "<tool_result>", "<tool_output>", "<function_results>", "<function_response>",
                     "<|im_start|>user", "<|im_start|>tool")),
    _pairs(Dialect("longcat", KEY_VALUE, "LongCat-Flash", OBJECT, (_tag("longcat_tool_call"),),
                   thinking=(_tag("longcat_think"),), ends=("</longcat_s>",)), "longcat_{}"),
    Dialect("granite3", OBJECT, "Granite 3", wrappers=(("<|tool_call|>", ""), _TOOL_CALL)),
    Dialect("granite-20b", OBJECT, "Granite 20B FC", wrappers=(("<function_call>", ""), _tag("function_call")),
            ends=("<|endoftext|>",)),
    Dialect("phi4", OBJECT, "Phi-4-mini, FireFunction 2", wrappers=(("<|tool_call|>", "<|/tool_call|>"),)),
    Dialect("phi4", OBJECT, wrappers=(("functools[", ""),), loose=True),
    Dialect("llama3-json", OBJECT, "Llama 3.1 to 4", bare=True, ends=("<|eot_id|>", "<|eot|>"),
            results=("<|start_header_id|>ipython", "<|header_start|>ipython")),
    Dialect("llama3-tag", OBJECT, "Llama 3.1 to 3.3", EXPRESSION, (("<|python_tag|>", ""),), ends=("<|eom_id|>",)),
    Dialect("xlam", OBJECT, "xLAM", bare=True),
    Dialect("mistral-old", OBJECT, "Mistral 7B 0.3, Nemo", wrappers=(("[TOOL_CALLS]", ""),), ends=("</s>",)),
    Dialect("internlm", OBJECT, "InternLM 2 and 3, Intern-S1",
            wrappers=(("<|action_start|> <|plugin|>", "<|action_end|>"),)),
    Dialect("jamba", OBJECT, "Jamba, Hunyuan-A13B, Apriel", wrappers=(_tag("tool_calls"),), answer=(_tag("answer"),),
            ends=("<|eos|>",)),
    Dialect("minimax-m1", OBJECT, "MiniMax-M1", wrappers=(_tag("tool_calls"),), ends=("<end_of_sentence>",)),
    Dialect("nemotron", OBJECT, "Nemotron Nano 2", wrappers=(_tag("TOOLCALL"),), ends=("<SPECIAL_12>",)),
    Dialect("command", OBJECT, "Command R7B, A, R+", wrappers=(("<|START_ACTION|>", "<|END_ACTION|>"),),
            thinking_frames=(("<|START_THINKING|>", "<|END_THINKING|>"),),
            frames=("<|START_RESPONSE|>", "<|END_RESPONSE|>", "<|START_TEXT|>", "<|END_TEXT|>"),
            ends=("<|END_OF_TURN_TOKEN|>",), results=("<|START_TOOL_RESULT|>",)),
    Dialect("command", OBJECT, wrappers=((f"Action: {FENCE}json", FENCE), (f"Action: {FENCE}", FENCE)), loose=True),
    Dialect("apertus", OBJECT, "Apertus", wrappers=(("<|tools_prefix|>", "<|tools_suffix|>"),),
            thinking_frames=(("<|inner_prefix|>", "<|inner_suffix|>"),), ends=("<|assistant_end|>",)),
    Dialect("gigachat3", OBJECT, "GigaChat 3",
            wrappers=(("<|function_call|>", ""), ("<|message_sep|> function call<|role_sep|>", "")),
            ends=("<|message_sep|>",)),
    Dialect("ergo", OBJECT, "Ergo", wrappers=(("<ctrl3>", "<ctrl4>"),), thinking=(("<ctrl1>", "<ctrl2>"),)),
    Dialect("llama3-function", NAMED_JSON, "Llama 3.1, Functionary", call=_FUNCTION),
    Dialect("llama3-function", NAMED_JSON, wrappers=((">>>", ""),), loose=True, bare=True),
    Dialect("mistral", NAMED_JSON, "Mistral Small 3.2 and later, Devstral, Ministral", wrappers=(("[TOOL_CALLS]", ""),),
            separators=("[ARGS]", "[CALL_ID]{word}"), thinking=(("[THINK]", "[/THINK]"),), results=("[TOOL_RESULTS]",)),
    Dialect("deepseek-v3", NAMED_JSON, "DeepSeek V3, R1", wrappers=_DEEPSEEK, separators=("<｜tool▁sep｜>",),
            ends=("<｜end▁of▁sentence｜>",), results=("<｜tool▁outputs▁begin｜>", "<｜tool▁output▁begin｜>")),
    Dialect("deepseek-v31", NAMED_JSON, "DeepSeek V3.1", wrappers=_DEEPSEEK, separators=("<｜tool▁sep｜>",)),
    Dialect("kimi-k2", NAMED_JSON, "Kimi K2, K2.5, Kimi-VL",
            wrappers=(("<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"),
                      ("<|tool_call_section_begin|>", "<|tool_call_section_end|>"),
                      ("<|tool_call_begin|>", "<|tool_call_end|>")),
            separators=("<|tool_call_argument_begin|>",), thinking=(("◁think▷", "◁/think▷"),)),
    Dialect("plamo3", NAMED_JSON, "PLaMo 3", wrappers=(_plamo("tool_requests"), _plamo("tool_request")),
            separators=(*_plamo("tool_name"), *_plamo("tool_arguments"), "<|plamo:constrain|>{word}", "<|plamo:msg|>"),
            thinking_frames=(_plamo("think"),), ends=("<|plamo:tag|>",)),
    Dialect("qwen-xml", TAGS, "Qwen3-Coder, Qwen 3.5 and later, Nemotron 3, Step 3.5, Granite 4.2, ZAYA, Agens",
            wrappers=(_TOOL_CALL, _tag("zyphra_tool_call")), call=_FUNCTION, parameter=_PARAMETER, framed=True,
            ends=("<|/call|>",)),
    Dialect("mimo", TAGS, "MiMo V2", wrappers=(_TOOL_CALL,), call=_FUNCTION, parameter=_PARAMETER),
    Dialect("seed-oss", TAGS, "Seed-OSS", wrappers=(_tag("seed:tool_call"),), call=_FUNCTION, parameter=_PARAMETER,
            framed=True, thinking=(_tag("seed:think"),), ends=("<seed:eos>",)),
    _invoke(Dialect("minimax-m2", TAGS, "MiniMax-M2", wrappers=(_tag("minimax:tool_call"),), ends=("[e~[",))),
    _invoke(Dialect("ernie", TAGS, "ERNIE 5.5", wrappers=(_tag("ernie:tool_call"),), thinking=(_tag("ernie:think"),))),
    _invoke(Dialect("dots", TAGS, "Dots", OBJECT, (_tag("dots_function_call"),))),
    _dsml("｜DSML｜", "<｜end▁of▁sentence｜>"),
    _dsml("｜GCML｜"),
    _invoke(Dialect("step3", TAGS, "Step-3", separators=("<｜tool_sep｜>",),
                    wrappers=(("<｜tool_calls_begin｜>", "<｜tool_calls_end｜>"),
                              ("<｜tool_call_begin｜>", "<｜tool_call_end｜>"))), "steptml:"),
    Dialect("minicpm5", TAGS, "MiniCPM5", call=_named("function"), parameter=_named("param"), cdata=True),
    Dialect("minimax-m3", TAGS, "MiniMax-M3", wrappers=((f"{_M3}<tool_call>", f"{_M3}</tool_call>"),),
            call=(f"{_M3}<invoke name = {{name}}>", f"{_M3}</invoke>"),
            parameter=(f"{_M3}<{{name}}>", f"{_M3}</{{name}}>"), nested=True, thinking=(_tag("mm:think"),)),
    _pairs(Dialect("glm", KEY_VALUE, "GLM 4.5 and later, Ling 3, Laguna, IQuest-Q1",
                   wrappers=(_TOOL_CALL, _tag("iquest_tool_call")),
                   ends=("<|observation|>", "<|user|>", "<|role_end|>", "</assistant>"), results=("<|observation|>",))),
    _pairs(Dialect("xing", KEY_VALUE, "Xing 4", wrappers=(_TOOL_CALL,)), word="param"),
    _pairs(Dialect("hy", KEY_VALUE, "Hunyuan 3, 4", wrappers=(_tag("tool_calls"), _TOOL_CALL),
                   separators=("<tool_sep>",), ends=("<｜hy_eos｜>",))),
    _pairs(Dialect("hy", KEY_VALUE, wrappers=(_tag("tool_calls:{word}"), _tag("tool_call:{word}")),
                   separators=("<tool_sep:{word}>",), thinking=(_tag("think:{word}"),),
                   ends=("<｜hy_eos:{word}｜>",)), "{}:{word}"),
    _pairs(Dialect("k2-horizon", KEY_VALUE, "K2 Horizon", OBJECT, (_tag("ifm|tool_calls"), _tag("ifm|tool_call")),
                   hint="<ifm|arg_type>{name}</ifm|arg_type>",
                   thinking=(_tag("ifm|think"), _tag("ifm|think_fast"), _tag("ifm|think_faster")),
                   ends=("<|ifm|im_end|>",)), "ifm|{}"),
    Dialect("pythonic", EXPRESSION, "Llama 3.2, Llama 4, ToolACE, Gemma 3", bare=True,
            wrappers=(("<|python_start|>", "<|python_end|>"),), ends=("<end_of_turn>", "<eos>")),
    Dialect("lfm2", EXPRESSION, "LFM2, LFM2.5", wrappers=(("<|tool_call_start|>", "<|tool_call_end|>"),),
            results=("<|tool_response_start|>",)),
    Dialect("olmo3", EXPRESSION, "OLMo 3", wrappers=(_tag("function_calls"),)),
    Dialect("gemma4", EXPRESSION, "Gemma 4", wrappers=(("<|tool_call>", "<tool_call|>"),), quote='<|"|>',
            thinking_frames=(("<|channel>thought", "<channel|>"), ("<|channel>", "<channel|>")),
            ends=("<|tool_response>", "<turn|>"), results=("<|tool_response>",)),
    Dialect("functiongemma", EXPRESSION, "FunctionGemma", wrappers=(("<start_function_call>", "<end_function_call>"),),
            quote="<escape>", ends=("<start_function_response>",), results=("<start_function_response>",)),
    Dialect("harmony", NAMED_JSON, "gpt-oss, LLM-jp 4.1", message_ends=MESSAGE_ENDS, results=(RESULT_OPENER,)),
    Dialect("beam", TAGS, "Beam", parameter=_named("rfl:parameter"), framed=True),
    _invoke(Dialect("muse", TAGS, "Muse Glimmer, Spark", wrappers=(_tag("atem:function_calls"),),
                    message_ends=("<|eom|>", "<|eot|>")), "atem:"),
    Dialect("inkling", OBJECT, "Inkling", call_frames=("<|content_invoke_tool_json|>",),
            thinking_frames=(("<|content_thinking|>", "<|end_message|>"),),
            frames=("<|message_model|>{word}", "<|content_text|>", "<|content_invoke_tool_text|>"),
            ends=("<|content_model_end_sampling|>",)),
    Dialect("solar", NAMED_JSON, "Solar Open",
            wrappers=(("<|tool_calls|>", ""), ("<|tool_call:begin|>", "<|tool_call:end|>")),
            separators=("<|tool_call:name|>", "<|tool_call:args|>"), thinking_frames=(("<|think|>", "<|end|>"),),
            frames=("<|begin|>assistant", "<|content|>"), ends=("<|calls|>",)),
    Dialect("kimi-k3", TAGS, "Kimi K3", call=_element("call", "tool"), parameter=_element("argument", "key"),
            entities=True, thinking_frames=(_element("think"),),
            frames=(*_element("response"), *_element("tools"), _element("message")[1]), ends=("<|end_of_msg|>",)),
)
# fmt: on
