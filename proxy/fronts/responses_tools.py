"""The tools of a Responses request. They come in `tools`, and some items of its `input` add or remove others."""

from dataclasses import dataclass
from typing import Literal

from proxy.core.events import Json
from proxy.fronts.tools import LeftOut, custom_tool, function_tool, named_choice
from proxy.request.fields import Fields

SEARCH = "tool_search"


@dataclass(frozen=True)
class Declared:
    """A tool as the client knows it."""

    name: str
    namespace: str | None = None
    kind: Literal["function", "custom", "tool_search"] = "function"


def flat_name(fields: Fields, namespace: str | None) -> str:
    return f"{namespace}__{fields.need('name', str)}" if namespace else fields.need("name", str)


class ResponsesTools:
    """Every tool that a request has declared, by the name that the model sees."""

    def __init__(self, left_out: LeftOut) -> None:
        self.declared: dict[str, Declared] = {}
        self._left_out = left_out
        self._functions: dict[str, Json] = {}
        self._removed: set[str] = set()
        self._members: dict[str, set[str]] = {}

    @property
    def functions(self) -> list[Json]:
        return [function for name, function in self._functions.items() if name not in self._removed]

    def declare(self, tool: Fields, namespace: str | None = None, about_namespace: str | None = None) -> list[str]:
        """Returns the names that the model can now call. It sees no namespace, so each member tells of its own."""
        description = "\n\n".join(filter(None, (about_namespace, tool.get("description", str))))
        match tool.need("type", str):
            case "namespace" if not namespace:
                return [
                    name
                    for member in tool.objects("tools")
                    for name in self.declare(member, tool.need("name", str), description)
                ]
            case "function":
                name = flat_name(tool, namespace)
                declared = Declared(tool.data["name"], namespace)
                function = function_tool(name, description, tool.get("parameters", dict), tool.get("strict", bool))
            case "custom":
                name = flat_name(tool, namespace)
                declared = Declared(tool.data["name"], namespace, "custom")
                function = custom_tool(name, description, tool.object("format").get("definition", str))
            case "tool_search" if tool.data.get("execution") == "client":
                name = SEARCH
                declared = Declared(SEARCH, kind="tool_search")
                function = function_tool(name, description, tool.get("parameters", dict), None)
            case _:
                self._left_out.hosted(tool)
                return []
        if self.declared.setdefault(name, declared) != declared:
            raise tool.wrong("name", f"clashes with another tool: the model would see both as {name!r}")
        self._functions[name] = function
        self._removed.discard(name)
        self._members.setdefault(namespace or "", set()).add(name)
        return [name]

    def update(self, update: Fields) -> None:
        """Applies the `tools` of a `configuration_update`: {"add": [{"definition": …}], "remove": [{"name": …}]}."""
        if "replace" in update.data:
            self._removed = set(self._functions)
        for reference in update.objects("remove"):
            self._removed |= self._named_by(reference)
        for entry in (*update.objects("replace"), *update.objects("add")):
            if entry.get("definition", dict):
                self.declare(entry.object("definition"))
            else:
                self._removed -= self._named_by(entry.object("reference"))

    def _named_by(self, reference: Fields) -> set[str]:
        match reference.data.get("type"):
            case "namespace":
                return self._members.get(reference.need("name", str), set())
            case "function" | "custom":
                return {flat_name(reference, reference.get("namespace", str))}
            case kind:
                return {SEARCH} if kind == SEARCH else set()


def tool_choice(fields: Fields) -> object:
    if not isinstance(fields.data.get("tool_choice"), dict):
        return fields.data.get("tool_choice")

    def named(tool: Fields) -> Json:
        if tool.choice("type", "function", "custom", SEARCH) == SEARCH:
            return named_choice(SEARCH)
        return named_choice(flat_name(tool, tool.get("namespace", str)))

    choice = fields.object("tool_choice")
    if choice.data.get("type") != "allowed_tools":
        return named(choice)
    # A hosted tool is left out here, as it is from `tools`.
    own = [tool for tool in choice.objects("tools") if tool.need("type", str) in ("function", "custom", SEARCH)]
    subset = {"mode": choice.choice("mode", "auto", "required"), "tools": list(map(named, own))}
    if subset["mode"] == "required" and not own:
        raise choice.wrong("tools", "requires a call, but names only hosted tools, which toolmend cannot run")
    return {"type": "allowed_tools", "allowed_tools": subset}
