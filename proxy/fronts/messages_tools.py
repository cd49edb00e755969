"""The tools of a Messages request. They come in `tools`, and blocks in its history add or withdraw others."""

from proxy import jsonio
from proxy.core.events import Json
from proxy.fronts.tools import LeftOut, function_tool
from proxy.request.fields import Fields

CHANGES = ("tool_addition", "tool_removal")


class MessagesTools:
    """Every tool that a request has declared, by its name."""

    def __init__(self, left_out: LeftOut) -> None:
        self._left_out = left_out
        self._functions: dict[str, Json] = {}
        self._withdrawn: set[str] = set()

    @property
    def functions(self) -> list[Json]:
        return [function for name, function in self._functions.items() if name not in self._withdrawn]

    def declare(self, tool: Fields) -> None:
        if tool.get("type", str) not in (None, "custom"):
            self._left_out.hosted(tool)
            return
        schema = tool.need("input_schema", dict)
        name = tool.need("name", str)
        examples = [f"Example input: {jsonio.text(example.data)}" for example in tool.objects("input_examples")]
        description = "\n".join(filter(None, (tool.get("description", str), *examples)))
        self._functions[name] = function_tool(name, description, schema, tool.get("strict", bool))
        self._withdrawn.discard(name)

    def change(self, block: Fields) -> None:
        is_addition = block.choice("type", *CHANGES) == "tool_addition"
        tool = block.object("tool")
        if is_addition and tool.data.get("type") == "tool_definition":
            self.declare(tool.object("definition"))
            return
        tool.choice("type", "tool_reference")
        name = tool.need("name", str)
        if not is_addition:
            self._withdrawn.add(name)
        elif name in self._functions or name in self._left_out.tool_names:
            self._withdrawn.discard(name)
        else:
            raise tool.wrong("name", "is neither in `tools` nor defined by an earlier message")
