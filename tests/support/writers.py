"""Writes calls as each dialect's chat template would. It shares nothing with the table that the readers use."""

import json


def js(value):
    return json.dumps(value, ensure_ascii=False)


def plain(value, literal=js):
    return value if isinstance(value, str) else literal(value)


def kind(value):
    names = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
    return names.get(type(value), "null")


def envelope(name_key="name", arguments_key="arguments"):
    return lambda name, arguments: js({name_key: name, arguments_key: arguments})


def named(template):
    return lambda name, arguments: template.replace("NAME", name).replace("JSON", js(arguments), 1)


def tags(head, parameter, tail, literal=js):
    def write(name, arguments):
        body = "".join(
            parameter.format(key=key, value=plain(value, literal), type=kind(value), string=js(isinstance(value, str)))
            for key, value in arguments.items()
        )
        return head.format(name=name) + body + tail

    return write


def invoke(prefix="", hint=""):
    parameter = f'<{prefix}parameter name="{{key}}"{hint}>{{value}}</{prefix}parameter>\n'
    return tags(f'<{prefix}invoke name="{{name}}">\n', parameter, f"</{prefix}invoke>")


def pairs(tag="{}", after_name="", between="", word="arg"):
    key, value = tag.format(f"{word}_key"), tag.format(f"{word}_value")
    return tags("{name}" + after_name, f"<{key}>{{key}}</{key}>{between}<{value}>{{value}}</{value}>{between}", "")


def expression(literal):
    return lambda name, arguments: f"{name}({', '.join(f'{key}={literal(value)}' for key, value in arguments.items())})"


def gemma(quote):
    def value(item):
        if isinstance(item, dict):
            return "{" + ",".join(f"{key}:{value(member)}" for key, member in item.items()) + "}"
        if isinstance(item, list):
            return "[" + ",".join(map(value, item)) + "]"
        return quote + item + quote if isinstance(item, str) else js(item)

    return lambda name, arguments: f"call:{name}{value(arguments)}"


M3 = "]<]minimax[>["


def m3(name, arguments):
    def inside(item):
        members = (
            item.items() if isinstance(item, dict) else [("item", x) for x in item] if isinstance(item, list) else None
        )
        return plain(item) if members is None else "".join(f"{M3}<{k}>{inside(v)}{M3}</{k}>" for k, v in members)

    return f'{M3}<invoke name="{name}">{inside(arguments)}{M3}</invoke>\n'


def minicpm(name, arguments):
    def text(value):
        needs_cdata = isinstance(value, str) and any(sign in value for sign in "<&\n")
        return "<![CDATA[" + value.replace("]]>", "]]]]><![CDATA[>") + "]]>" if needs_cdata else plain(value, repr)

    body = "".join(f'<param name="{key}">{text(value)}</param>' for key, value in arguments.items())
    return f'<function name="{name}">{body}</function>'


def reply(call, opener="", closer="", between="", around=("", "")):
    return lambda calls: around[0] + between.join(opener + call(*one) + closer for one in calls) + around[1]


def listed(call, opener, closer=""):
    return reply(call, between=", ", around=(opener + "[", "]" + closer))


def wrapped(call, tag, inner="", between="\n"):
    return reply(call, f"<{tag}>{inner}", f"{inner}</{tag}>", between)


def xml(frame, literal=js):
    return tags(
        "<function={name}>\n", f"<parameter={{key}}>{frame}{{value}}{frame}</parameter>\n", "</function>", literal
    )


def plamo(name, arguments):
    def element(tag, text):
        return f"<|plamo:begin_{tag}:plamo|>{text}<|plamo:end_{tag}:plamo|>"

    body = element("tool_arguments", f"<|plamo:constrain|>json<|plamo:msg|>{js(arguments)}")
    return element("tool_request", element("tool_name", name) + body)


NEXT = "<|end|><|start|>assistant"
DEEPSEEK = {"opener": "<｜tool▁call▁begin｜>", "closer": "<｜tool▁call▁end｜>"}
DEEPSEEK["around"] = ("<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>")
K3_ARGUMENT = '<|open|>argument key="{key}" type="{type}"<|sep|>{value}<|close|>argument<|sep|>'

# fmt: off
WRITERS = {
    "hermes": wrapped(envelope(), "tool_call", "\n"),
    "longcat": wrapped(pairs("longcat_{}", "\n", "\n"), "longcat_tool_call"),
    "granite3": listed(envelope(), "<|tool_call|>"),
    "granite-20b": reply(envelope(), "<function_call> ", between="\n"),
    "phi4": listed(envelope(), "functools"),
    "llama3-json": reply(envelope("name", "parameters"), between="; "),
    "llama3-tag": reply(envelope("name", "parameters"), between="; ", around=("<|python_tag|>", "<|eom_id|>")),
    "xlam": listed(envelope(), "```json\n", "\n```"),
    "mistral-old": listed(envelope(), "[TOOL_CALLS] "),
    "internlm": reply(envelope("name", "parameters"), "<|action_start|><|plugin|>\n", "<|action_end|>"),
    "jamba": listed(envelope(), "<tool_calls>", "</tool_calls>"),
    "minimax-m1": reply(envelope(), between="\n", around=("<tool_calls>\n", "\n</tool_calls>")),
    "nemotron": listed(envelope(), "<TOOLCALL>", "</TOOLCALL>"),
    "command": listed(envelope("tool_name", "parameters"), "<|START_ACTION|>", "<|END_ACTION|>"),
    "apertus": listed(lambda name, arguments: js({name: arguments}), "<|tools_prefix|>", "<|tools_suffix|>"),
    "gigachat3": reply(envelope(), "<|function_call|>"),
    "llama3-function": reply(named("<function=NAME>JSON</function>")),
    "mistral": reply(named("[TOOL_CALLS]NAME[ARGS]JSON")),
    "deepseek-v3": reply(named("function<｜tool▁sep｜>NAME\n```json\nJSON\n```"), between="\n", **DEEPSEEK),
    "deepseek-v31": reply(named("NAME<｜tool▁sep｜>JSON"), **DEEPSEEK),
    "kimi-k2": reply(named("functions.NAME:0<|tool_call_argument_begin|>JSON"), "<|tool_call_begin|>",
                     "<|tool_call_end|>", around=("<|tool_calls_section_begin|>", "<|tool_calls_section_end|>")),
    "plamo3": reply(plamo, around=("<|plamo:begin_tool_requests:plamo|>", "<|plamo:end_tool_requests:plamo|>")),
    "qwen-xml": wrapped(xml("\n"), "tool_call", "\n"),
    "mimo": wrapped(xml(""), "tool_call", "\n"),
    "seed-oss": wrapped(xml("", repr), "seed:tool_call", "\n"),
    "minimax-m2": reply(invoke(), between="\n", around=("<minimax:tool_call>\n", "\n</minimax:tool_call>")),
    "ergo": reply(envelope(), "<ctrl3>", "<ctrl4>"),
    "ernie": reply(invoke(), between="\n", around=("<ernie:tool_call>\n", "\n</ernie:tool_call>")),
    "xing": wrapped(pairs(word="param"), "tool_call", between=""),
    "dots": wrapped(invoke(), "dots_function_call", "\n"),
    "dsml": reply(invoke("｜DSML｜", ' string="{string}"'),
                  around=("<｜DSML｜tool_calls>\n", "\n</｜DSML｜tool_calls>")),
    "step3": reply(invoke("steptml:"), "<｜tool_call_begin｜>function<｜tool_sep｜>", "<｜tool_call_end｜>", "\n",
                   ("<｜tool_calls_begin｜>\n", "\n<｜tool_calls_end｜>")),
    "minicpm5": reply(minicpm, between="\n"),
    "minimax-m3": reply(m3, around=(f"{M3}<tool_call>\n", f"{M3}</tool_call>")),
    "glm": wrapped(pairs(), "tool_call", between=""),
    "hy": reply(pairs("{}:x1", "<tool_sep:x1>\n", "\n"), "<tool_call:x1>", "</tool_call:x1>", "\n",
                ("<tool_calls:x1>\n", "\n</tool_calls:x1>")),
    "k2-horizon": reply(pairs("ifm|{}", "\n", "\n"), "<ifm|tool_call>", "</ifm|tool_call>", "\n",
                        ("<ifm|tool_calls>\n", "\n</ifm|tool_calls>")),
    "pythonic": listed(expression(repr), ""),
    "lfm2": listed(expression(repr), "<|tool_call_start|>", "<|tool_call_end|>"),
    "olmo3": reply(expression(js), between="\n", around=("<function_calls>", "</function_calls>")),
    "gemma4": reply(gemma('<|"|>'), "<|tool_call>", "<tool_call|>"),
    "functiongemma": reply(gemma("<escape>"), "<start_function_call>", "<end_function_call>"),
    "harmony": reply(named("<|channel|>commentary to=functions.NAME <|constrain|>json<|message|>JSON"), between=NEXT),
    "beam": reply(tags(" to={name}<|channel|>analysis <|constrain|>xml<|message|>",
                       '<rfl:parameter name="{key}">\n{value}\n</rfl:parameter>', ""), between=NEXT),
    "muse": reply(lambda name, arguments: f" to={name}<|message|><atem:function_calls>\n"
                  + invoke("atem:")(name, arguments), closer="\n</atem:function_calls>",
                  between="<|eom|><|start|>assistant"),
    "inkling": reply(lambda name, arguments: f"{name}<|content_invoke_tool_json|>"
                     + envelope("name", "args")(name, arguments), closer="<|end_message|>",
                     between="<|message_model|>"),
    "solar": reply(named("q7m2x9k4b0<|tool_call:name|>NAME<|tool_call:args|>JSON"), "<|tool_call:begin|>",
                   "<|tool_call:end|>", around=("<|tool_calls|>", "<|calls|>")),
    "kimi-k3": reply(tags('<|open|>call tool="{name}" index="1"<|sep|>', K3_ARGUMENT, "<|close|>call<|sep|>"),
                     around=("<|open|>tools<|sep|>", "<|close|>tools<|sep|><|close|>message<|sep|>")),
}
# fmt: on
