"""A chat request in the words of Ollama's own routes."""

from proxy import jsonio
from proxy.core.events import Json
from proxy.core.tools.schema import listed
from proxy.engines.recipes.base import inline_data, thinking_switch
from proxy.profile import Profile
from proxy.prompt.declarations import inlined
from proxy.prompt.plan import Plan
from proxy.request.chat import format_schema
from proxy.request.fields import Fields

RUNS_LLAMA_SERVER = (0, 30)
"""From here on `shift` is a launch option, and the raw route leaves a renderer's first token in the prompt."""
_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "seed", "frequency_penalty", "presence_penalty")
_OPENAI_DEFAULTS = {"temperature": 1.0, "top_p": 1.0}
"""What Ollama's own OpenAI route sets, whatever the model's file says."""


def overflow_fields(profile: Profile, body: Json) -> Json:
    """Returns the fields that keep Ollama from cutting a prompt, unless the body allows that.

    As a launch option, `shift` would restart the model whenever another client has used it.
    """
    shift = {"shift": body.get("shift") is True} if profile.version < RUNS_LLAMA_SERVER else {}
    return {"truncate": body.get("truncate") is True} | shift


def chat_fields(profile: Profile, body: Json, tools: list[Json]) -> Json:
    names = {call["id"]: call["function"]["name"] for m in body["messages"] for call in m.get("tool_calls", ())}
    fields: Json = {"messages": [_message(message, names) for message in body["messages"]]}
    if tools:
        fields["tools"] = plain_tools(tools)
    think = think_value(profile, body)
    return fields if think is None else fields | {"think": think}


def effort_in(body: Json) -> str | None:
    """Returns the reasoning effort, which Ollama's OpenAI route takes in two forms."""
    return body.get("reasoning_effort") or Fields(body).object("reasoning").get("effort", str)


def think_value(profile: Profile, body: Json) -> bool | str | None:
    """Returns the value of `think`, or None to leave it out.

    A model that does not think refuses any wish that it should.
    """
    effort = effort_in(body) or (body.get("chat_template_kwargs") or {}).get("reasoning_effort")
    switch = thinking_switch(body)
    if switch is False or effort == "none":
        return False
    if not profile.model_thinks:
        return None
    return "low" if effort == "minimal" else effort or switch


def _message(message: Json, names: dict[str, str]) -> Json:
    content = message["content"]
    native = {"role": message["role"], "content": content}
    if isinstance(content, list):
        native["content"] = "\n".join(part["text"] for part in content if part["type"] == "text")
        native["images"] = [inline_data(part) for part in content if part["type"] != "text"]
    if message.get("reasoning"):
        native["thinking"] = message["reasoning"]
    if "tool_calls" in message:
        native["tool_calls"] = list(map(_call, message["tool_calls"]))
    if answered := message.get("tool_call_id"):
        native |= {"tool_call_id": answered, "tool_name": message.get("name") or names.get(answered, "")}
    return native


def _call(call: Json) -> Json:
    arguments = jsonio.loads(call["function"]["arguments"].encode(errors="surrogatepass"))
    return {"id": call["id"], "function": {"name": call["function"]["name"], "arguments": arguments}}


def generation_fields(plan: Plan) -> Json:
    """Returns a chat request's fields in the words of Ollama's own routes. OpenAI's names overrule `options`."""
    profile = plan.profile
    body = plan.body
    defaults = _OPENAI_DEFAULTS if plan.ask.request.ollama_fields is None else {}
    options: Json = defaults | (body.get("options") or {})
    options |= {key: body[key] for key in _SAMPLING if body.get(key) is not None}
    if stop := body.get("stop"):
        others = listed(options.get("stop")) or profile.own_stops
        options["stop"] = [*([stop] if isinstance(stop, str) else stop), *others]
    if "max_tokens" in body:
        options["num_predict"] = body["max_tokens"]
    fields = {
        key: body[key] for key in ("model", "keep_alive", "logprobs", "top_logprobs") if body.get(key) is not None
    }
    if schema := format_schema(body):
        fields["format"] = schema
    return fields | overflow_fields(profile, body) | {"options": options, "stream": True}


def plain_tools(tools: list[Json]) -> list[Json]:
    """Returns the tools with their references written out, since `$ref` is not among the keywords that Ollama keeps."""
    return [
        tool | {"function": tool["function"] | {"parameters": inlined(parameters)}}
        if (parameters := tool["function"].get("parameters"))
        else tool
        for tool in tools
    ]
