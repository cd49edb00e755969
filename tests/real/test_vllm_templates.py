"""The newest real templates, which llama.cpp cannot render, on the real vLLM."""

from tests.support.vllm_templates import examine, templates_of

FAMILIES = ("GLM-5.3", "DeepSeek V4.1", "Muse Spark", "Inkling", "OLMo 3")


def test_replies_prompts_and_forced_calls_are_right(forks):
    newest = dict(templates_of(forks.python, family).popitem() for family in FAMILIES)
    results = list(examine(forks, newest))
    assert {name: faults for name, faults, _, _ in results} == {name: {} for name in newest}
    assert all(replies >= 6 for *_, replies in results)
