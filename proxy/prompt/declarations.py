"""Tools as one model's template needs them, so that the model sees each schema whole. Calls are checked elsewhere."""

from collections.abc import Callable
from functools import lru_cache

from proxy import jsonio
from proxy.core.events import Json
from proxy.core.learning.schemas import Features, hidden_part
from proxy.core.tools.schema import resolve
from proxy.core.tools.subschemas import ROOT_ONLY, with_subschemas
from proxy.core.tools.validation import cached_by_text

_NOTE = "Parameters in full, as JSON Schema: {schema}"
_MOST_INLINED = 200
_DEEPEST_INLINED = 8


def with_whole_schemas(tools: list[Json], shown: Features | None) -> list[Json]:
    """Returns the tools with what the template would hide added to their descriptions, which every template shows."""
    return tools if shown is None or not tools else _for_features(shown)(jsonio.dumps(tools))


@lru_cache(maxsize=16)
def _for_features(shown: Features) -> Callable[[bytes], list[Json]]:
    """Returns what rewrites tools for one kind of template. An agent sends the same tools in every turn."""
    return cached_by_text(lambda text: [_with_whole_schema(tool, shown) for tool in jsonio.loads(text)])


def _with_whole_schema(tool: Json, shown: Features) -> Json:
    function = tool["function"]
    if not function.get("parameters"):
        return tool
    parameters = inlined(function["parameters"])
    changes: Json = {"parameters": parameters}
    if hidden := hidden_part(parameters, shown):
        # On one line, since gpt-oss's template makes a comment of the first line only.
        changes["description"] = (
            f"{function.get('description') or ''} {_NOTE.format(schema=jsonio.text(hidden))}".lstrip()
        )
    return tool | {"function": function | changes}


def inlined(root: Json) -> Json:
    """Returns the schema with its local references written out, as far as they end and are not too many."""
    budget = iter(range(_MOST_INLINED))

    def expand(schema: Json, inside: tuple[object, ...]) -> Json:
        reference = schema.get("$ref")
        target = resolve(root, reference)
        may_go_deeper = reference not in inside and len(inside) < _DEEPEST_INLINED
        if isinstance(target, dict) and may_go_deeper and next(budget, None) is not None:
            return expand(target | {key: value for key, value in schema.items() if key != "$ref"}, (*inside, reference))
        own = {key: value for key, value in schema.items() if key not in ROOT_ONLY}
        return schema | with_subschemas(own, lambda inner: expand(inner, inside))

    return expand(root, ())
