"""Keys that differ from a declared one only in letter case or separators, such as `filePath` for `file_path`."""

from collections import Counter
from dataclasses import replace

from proxy.core.events import Repair
from proxy.core.tools.schema import Schema
from proxy.core.values.tree import Array, Object, Repairs, Value


def with_declared_keys(node: Object, schema: Schema, repairs: Repairs) -> Object:
    """Returns the object with such keys as the schema spells them. Two keys that would become one both stay."""
    spellings = [schema.key_like(key) or key for key, _ in node.pairs]
    counts = Counter(spellings)
    respelt = replace(node, pairs=[], repaired=list(node.repaired))
    for (written, member), declared in zip(node.pairs, spellings, strict=True):
        before = repairs.count
        key = declared if counts[declared] == 1 else written
        if key != written:
            repairs.add(Repair.KEY)
        respelt.pairs.append((key, _inside(member, schema.under(key), repairs)))
        respelt.note(key, repairs, before)
    return respelt


def _inside(value: Value, schema: Schema, repairs: Repairs) -> Value:
    if isinstance(value, Array):
        return replace(value, items=[_inside(item, schema.at(at), repairs) for at, item in enumerate(value.items)])
    return with_declared_keys(value, schema, repairs) if isinstance(value, Object) else value
