"""Chat's other two ways to declare a tool, `functions` and `custom`, as function tools."""

from proxy.core.events import Json
from proxy.fronts.tools import custom_tool, named_choice
from proxy.request.fields import Fields


class ChatTranslation:
    """A chat request with function tools only, and what is needed to answer in the client's own form."""

    def __init__(self, fields: Fields) -> None:
        self.custom_names: set[str] = set()
        self.is_legacy = bool(fields.get("functions", list)) and not fields.get("tools", list)
        self.body = fields.without("functions", "function_call")
        tools = [*map(self._tool, fields.objects("tools")), *map(_legacy_tool, fields.objects("functions"))]
        if tools:
            self.body["tools"] = tools
        if self.custom_names:
            self._check_names(fields)
            self.body["tool_choice"] = _choice(fields)
        if self.is_legacy:
            self.body["parallel_tool_calls"] = False  # the answer has room for one call
        if fields.data.get("function_call") is not None and fields.data.get("tool_choice") is None:
            self.body["tool_choice"] = _legacy_choice(fields)

    def _tool(self, tool: Fields) -> Json:
        if tool.data.get("type") != "custom":
            return tool.data
        function = custom_as_function(tool)
        self.custom_names.add(function["function"]["name"])
        return function

    def _check_names(self, fields: Fields) -> None:
        functions = [tool.object("function") for tool in fields.objects("tools")]
        for function in (*functions, *fields.objects("functions")):
            if function.get("name", str) in self.custom_names:
                raise function.wrong("name", "is also the name of a custom tool")


def custom_as_function(tool: Fields) -> Json:
    custom = Fields(tool.need("custom", dict), tool, "custom")
    grammar = custom.object("format").object("grammar").get("definition", str)
    return custom_tool(custom.need("name", str), custom.get("description", str), grammar)


def _legacy_tool(function: Fields) -> Json:
    function.need("name", str)
    function.get("parameters", dict)
    return {"type": "function", "function": function.data}


def _legacy_choice(fields: Fields) -> object:
    if not isinstance(fields.data["function_call"], dict):
        return fields.choice("function_call", "auto", "none")
    name = fields.object("function_call").need("name", str)
    if fields.data.get("functions") and all(f.data["name"] != name for f in fields.objects("functions")):
        raise fields.wrong("function_call", f"names {name!r}, which is not in `functions`")
    return named_choice(name)


def _choice(fields: Fields) -> object:
    def named(tool: Fields) -> Json:
        is_custom = tool.data.get("type") == "custom"
        return named_choice(tool.object("custom").need("name", str)) if is_custom else tool.data

    if not isinstance(fields.data.get("tool_choice"), dict):
        return fields.data.get("tool_choice")
    choice = fields.object("tool_choice")
    if choice.data.get("type") != "allowed_tools":
        return named(choice)
    subset = choice.object("allowed_tools")
    return choice.data | {"allowed_tools": subset.data | {"tools": list(map(named, subset.objects("tools")))}}
