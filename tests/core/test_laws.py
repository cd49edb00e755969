"""What must hold for every reply."""

import json
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.core.dialects.table import DIALECTS
from proxy.core.events import FaultKind, Rejected
from proxy.core.scan.markers import markers
from tests.support.cases import CASES, TOKEN, typed
from tests.support.reading import read, read_case
from tests.support.slips import measure
from tests.support.writers import M3, WRITERS, js, kind

RAW_CASES = [case for case in CASES if "raw" in case]
FRAGMENTS = sorted({token for case in RAW_CASES for token in TOKEN.findall(case["raw"]) if not token.strip().isalnum()})
MARKER_LIKE = st.sampled_from([*FRAGMENTS, "</parameter>", "</arg_value>", "]]>", "\r\n", "\n", '"', "'", "\\", "C:\\"])
TEXT = st.lists(st.one_of(st.text(max_size=6), MARKER_LIKE), max_size=6).map("".join)
KEYS = st.sampled_from(["a", "path", "name", "type", "from", "x_1", "arguments", "value", "城市"])
SCALARS = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False, allow_infinity=False), TEXT)


def nested(keys):
    return st.recursive(
        SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3), max_leaves=6
    )


CALLS = st.lists(st.dictionaries(KEYS, nested(KEYS), max_size=4), min_size=1, max_size=3)
MESSAGE_HEADER = re.compile(r"<\|(channel|start|message)\|>|to=")
TAGGED = {row.name for row in DIALECTS if row.parameter}


def schema_of(value):
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: schema_of(member) for key, member in value.items()}}
    if isinstance(value, list):
        return {"type": "array", **({"prefixItems": list(map(schema_of, value))} if value else {})}
    return {"type": kind(value)}


def strings(value):
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [value] if isinstance(value, str) else [text for member in members for text in strings(member)]


def expressible(dialect, arguments):
    """Some values have no spelling in a dialect.

    Between tags: one of its closers directly before another of its markers; a line that opens another parameter, or
    ends in a closer that the text has not opened; a string that spells another allowed type; and a Python list whose
    strings all hold `'` and an escape such as `\\x1e`. In mimo and seed-oss: a first line break, which is read as
    Qwen's framing unless --dialect names them. In Gemma: the string delimiter. In minimax-m3: the tag prefix.
    """
    texts = strings(arguments)
    rows = [row for row in DIALECTS if row.name == dialect]
    if any(row.quote and row.quote in text for row in rows for text in texts):
        return False
    if dialect == "minimax-m3":
        return not any(M3 in text for text in texts)
    if dialect in ("mimo", "seed-oss") and any(
        isinstance(v, str) and re.match(r"\r?\n", v) for v in arguments.values()
    ):
        return False
    if dialect not in TAGGED:
        return True
    in_lists = strings([value for value in arguments.values() if isinstance(value, list)])
    if any("'" in text and not text.isprintable() for text in in_lists):  # as Python, it looks like broken JSON
        return False
    own = [marker for row in rows for pair in (*row.wrappers, row.call, row.parameter) if pair for marker in pair]
    closers, any_own = (
        markers(*(marker for marker in own if "/" in marker or "close" in marker or "end" in marker)),
        markers(*own),
    )

    def holds_structure(text):
        hits = ((at, closers.match(text, at)) for at in range(len(text)))
        return any(hit and any_own.match(text[at + len(hit.text) :].lstrip(), 0) for at, hit in hits)

    parameters = markers(*(row.parameter[0] for row in rows))
    opens_parameter = any(parameters.match(line.lstrip(), 0) for text in texts for line in text.split("\n"))
    return not opens_parameter and not any(map(holds_structure, texts))


def written(dialect, calls):
    calls = [(f"tool_{at}", arguments) for at, arguments in enumerate(calls) if expressible(dialect, arguments)]
    tools = {name: schema_of(arguments) for name, arguments in calls}
    return (WRITERS[dialect](calls) if calls else ""), tools, [(name, typed(js(value))) for name, value in calls]


def parsed(calls):
    return [(name, typed(arguments)) for name, arguments in calls]


def test_a_double_quoted_string_in_a_python_dict_has_pythons_escapes():
    raw, tools, expected = written("minicpm5", [{"a": {"name": "it's \x1e"}}])
    assert parsed(read(raw, tools).reading.calls) == expected != []


def test_every_dialect_has_a_writer():
    assert set(WRITERS) == {row.name for row in DIALECTS}


@pytest.mark.parametrize("dialect", WRITERS)
@settings(max_examples=25)
@given(calls=CALLS, size=st.integers(1, 40))
def test_random_calls_are_read_back_unchanged(dialect, calls, size):
    raw, tools, expected = written(dialect, calls)
    whole, live = read(raw, tools, size=size), read(raw, tools, size=size, live=True)
    assert parsed(whole.reading.calls) == expected
    assert whole.reading.content == ""
    assert live.streamed_calls == whole.reading.calls


@pytest.mark.parametrize("dialect", WRITERS)
@settings(max_examples=4)
@given(arguments=st.dictionaries(KEYS, nested(KEYS), min_size=1, max_size=3))
def test_a_cut_at_any_position_never_gives_wrong_arguments(dialect, arguments):
    raw, tools, expected = written(dialect, [{"n": 125, "s": 'a "b"}}', "l": [1, 23]}, arguments])
    for cut in range(len(raw) + 1):
        calls = parsed(read(raw[:cut], tools, finish="length").reading.calls)
        assert calls == expected[: len(calls)], raw[:cut]


@settings(max_examples=300)
@given(
    arguments=st.dictionaries(TEXT, nested(TEXT), max_size=4),
    ascii_only=st.booleans(),
    indent=st.sampled_from([None, 0, 2, "\t"]),
    separators=st.sampled_from([(",", ":"), (", ", ": "), (" ,\r\n", " : ")]),
)
def test_valid_json_reads_as_json_reads_it(arguments, ascii_only, indent, separators):
    text = json.dumps(arguments, ensure_ascii=ascii_only, indent=indent, separators=separators)
    (call,) = read(f'<tool_call>{{"name": "f", "arguments": {text}}}</tool_call>', {"f": {}}).reply.calls
    assert typed(call.arguments) == typed(text)
    assert call.repairs == ()


def damaged(rng):
    """A case's reply, with tokens dropped, doubled or taken from other replies."""
    case = rng.choice(RAW_CASES)
    tokens = TOKEN.findall(case["raw"] + rng.choice(["", "", rng.choice(RAW_CASES)["raw"]]))
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(tokens) + 1)
        tokens[at : at + rng.randint(0, 3)] = rng.choice([[], [rng.choice(FRAGMENTS)], tokens[max(0, at - 6) : at]])
    raw = "".join(tokens)
    cut = rng.random() < 0.3
    return case | {"finish": "length" if cut else "stop"}, raw[: rng.randint(0, len(raw))] if cut else raw


@pytest.mark.parametrize("seed", range(10))
def test_no_input_raises_and_any_chunking_agrees(seed):
    rng = random.Random(seed)
    for _ in range(250):
        case, raw = damaged(rng)
        whole, by_character = read_case(case, [raw]), read_case(case, list(raw))
        assert by_character.reading == whole.reading, raw
        assert by_character.reply.outcomes == whole.reply.outcomes, raw
        assert all(isinstance(json.loads(arguments), dict) for _, arguments in whole.reading.calls), raw
        live = read_case(case, TOKEN.findall(raw), live=True)
        # A repeat that went out live before the loop showed cannot be taken back.
        has_looped = any(getattr(one, "reason", None) is FaultKind.REPEATED for one in whole.reply.outcomes)
        sent = list(dict.fromkeys(live.streamed_calls)) if has_looped else live.streamed_calls
        assert live.broken or sent == whole.reading.calls, raw


@pytest.mark.parametrize("seed", range(4))
def test_a_word_put_anywhere_reaches_the_client_or_is_in_markup_that_was_reported(seed):
    rng = random.Random(seed)
    for _ in range(500):
        case, raw = damaged(rng)
        if MESSAGE_HEADER.search(raw):  # a header is markup, whatever words it holds
            continue
        tokens = TOKEN.findall(raw)
        tokens.insert(rng.randint(0, len(tokens)), " Zanzibar is far. ")
        outcome = read_case(case, tokens)
        reading = outcome.reading
        withheld = [one for one in outcome.reply.outcomes if isinstance(one, Rejected) and one.withheld]
        places = [reading.content, reading.reasoning, *(call.raw for call in outcome.reply.calls)]
        has_run_away = any(one.reason in (FaultKind.INVENTED_RESULT, FaultKind.REPEATED) for one in withheld)
        assert has_run_away or "Zanzibar" in "".join([*places, *(one.raw for one in withheld)]), "".join(tokens)


@pytest.mark.parametrize("live", [False, True], ids=["whole", "live"])
@pytest.mark.parametrize("seed", [11, 12])
def test_one_slip_never_gives_a_wrong_value_or_a_silent_miss(seed, live):
    totals, faults = measure(seed, 60, live=live)
    assert faults == []
    assert totals["right"] > 0.25 * totals.total() > 100


@given(st.text().filter(lambda text: not re.search(r"<\S+>|◁|\[[A-Z/]", text)))
def test_any_text_without_markers_passes_byte_for_byte(text):
    assert read(text, {"some_tool": {}}, size=3).reading.content == text
