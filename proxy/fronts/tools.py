"""Tools in the forms of the APIs, as the functions that a model is shown."""

import json
from dataclasses import dataclass, field

from proxy.core.events import Call, Json
from proxy.request.fields import Fields
from proxy.request.media import plain_word

_CUSTOM_SCHEMA = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
_NOT_AVAILABLE = (
    "These tools are not available here: {names}. If the request needs one, say that it is not available. "
    "Do not make up what it would return."
)


@dataclass
class LeftOut:
    """What a translation could not carry over, for the operator."""

    omissions: list[str] = field(default_factory=list)
    """What the model misses in this conversation."""
    notices: list[str] = field(default_factory=list)
    """What a client declares on every turn, whether or not it is needed."""
    tool_names: list[str] = field(default_factory=list)

    def hosted(self, tool: Fields) -> None:
        kind = tool.need("type", str)
        self.tool_names.append(tool.get("name", str) or tool.get("server_label", str) or kind)
        self.notices.append(f"A hosted tool of type {plain_word(kind)} was left out.")

    def without_effect(self, fields: Fields, *names: str) -> None:
        self.notices += [f"The field {name} has no effect here." for name in names if fields.data.get(name)]

    def tell_model(self, messages: list[Json]) -> list[Json]:
        """Returns the messages with a note that no tool is left.

        A model that is asked to search would otherwise make the results up.
        """
        self.omissions.append("Every tool of the request was left out, and the model was told so.")
        note = {"role": "system", "content": _NOT_AVAILABLE.format(names=", ".join(dict.fromkeys(self.tool_names)))}
        head = next((at for at, m in enumerate(messages) if m["role"] not in ("system", "developer")), len(messages))
        return [*messages[:head], note, *messages[head:]]


def function_tool(name: str, description: str | None, parameters: Json | None, strict: bool | None) -> Json:
    function: Json = {"name": name, "description": description or ""}
    function["parameters"] = parameters or {"type": "object", "properties": {}}
    return {"type": "function", "function": function | {"strict": True} if strict else function}


def custom_tool(name: str, description: str | None, grammar: str | None) -> Json:
    """Returns a custom tool as the model sees it, which is a function of one string."""
    rule = f"\n\nThe input must follow this grammar:\n{grammar}" if grammar else ""
    return function_tool(name, (description or "") + rule, _CUSTOM_SCHEMA, strict=True)


def custom_input(call: Call) -> str:
    return str(json.loads(call.arguments, parse_int=float)["input"])


def named_choice(name: str) -> Json:
    return {"type": "function", "function": {"name": name}}
