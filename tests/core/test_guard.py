"""The round trip of text that holds control tokens."""

import json
import random

import pytest

from proxy.core.guard import BREAK, Restorer, guard_for

TOKENS = frozenset({"<|im_end|>", "<|im_start|>", "[INST]", "<｜User｜>"})
PIECES = [*sorted(TOKENS), f"<{BREAK}|im_end|>", "<|eot_id|>", BREAK, "<", "|im_end|>", "[", " ", "\n", "a", "\\", "é"]


@pytest.mark.parametrize("seed", range(5))
def test_a_guarded_text_has_no_token_and_a_copy_of_it_comes_back_exactly_in_any_chunks(seed):
    draw = random.Random(seed)
    guard = guard_for(TOKENS)
    for _ in range(400):
        text = "".join(draw.choices(PIECES, k=draw.randint(0, 12)))
        broken = guard.broken(text)
        assert not any(token in broken for token in TOKENS)
        assert guard.restored(broken) == text
        assert guard.found_in(text) or broken == text
        cuts = sorted(draw.choices(range(len(broken) + 1), k=draw.choice([1, 4, 200])))
        restorer = Restorer(guard)
        pieces = [restorer.add(broken[start:end]) for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        assert "".join(pieces) + restorer.finish() == text


def test_a_break_that_a_json_answer_escapes_is_removed_and_no_other():
    restorer = Restorer(guard_for(TOKENS))
    answer = json.dumps({"a": f"<{BREAK}|im_end|> and {BREAK}"})
    assert json.loads("".join(map(restorer.add, answer)) + restorer.finish()) == {"a": f"<|im_end|> and {BREAK}"}


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (f"<{BREAK}|im_", "<|im_"),
        (f"<{BREAK}\\|im_end\\|>", "<\\|im_end\\|>"),
        (f"<{BREAK}|im_stop|>", "<|im_stop|>"),
        ("<\\u2063|im \\u2064 \\", "<|im \\u2064 \\"),
    ],
)
def test_if_the_request_had_no_break_none_is_left_in_a_token_that_the_model_has_changed(written, expected):
    guard = guard_for(TOKENS, owns_every_break=True)
    restorer = Restorer(guard)
    assert "".join(map(restorer.add, written)) + restorer.finish() == expected
    assert json.loads(guard.restored(json.dumps(written, ensure_ascii=False))) == expected
