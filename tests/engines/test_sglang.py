"""SGLang with a tool parser, where the raw route goes through its tokenizer."""

import pytest

from tests.support.engine import Refuse, Say, as_hermes
from tests.support.engines import Sglang
from tests.support.proxy import (
    OSLO,
    QUESTION,
    calls,
    hermes,
)


class ParsingSglang(Sglang):
    parser = "qwen"
    chat_template = None

    def route(self, handler, path, body):
        if path == "/model_info":
            return {"tool_call_parser": self.parser}
        if path == "/server_info":
            return {"chat_template": self.chat_template}
        if path == "/tokenize" and body.get("continue_final_message") and body.get("add_generation_prompt") is False:
            raise Refuse("continue_final_message needs add_generation_prompt to open the assistant turn.")
        return super().route(handler, path, body)


def test_on_sglang_beams_grammar_is_turned_off(pair):
    engine, proxy = pair(ParsingSglang(parser="beam"))
    engine.script(hermes())
    assert calls(proxy.chat()) == OSLO
    assert engine.last.body["response_format"] == {"type": "structural_tag", "format": {"type": "any_text"}}


@pytest.mark.parametrize(
    "switch", [{"reasoning_effort": "none"}, {"reasoning": {"effort": "none"}}, {"thinking": {"type": "disabled"}}]
)
def test_on_sglang_thinking_switches_reach_the_prompt(pair, switch):
    engine, proxy = pair(ParsingSglang())
    engine.script("Hi.")
    proxy.chat(**switch)
    assert all(switch.items() <= seen.body.items() for seen in engine.requests if seen.path == "/tokenize")


def test_on_sglang_a_continued_message_keeps_the_raw_route(pair):
    engine, proxy = pair(ParsingSglang())
    engine.script(" sunny.")
    messages = [QUESTION, {"role": "assistant", "content": "It is"}]
    proxy.chat(messages=messages, continue_final_message=True, add_generation_prompt=False)
    assert "input_ids" in engine.last.body


def test_on_sglang_a_named_templates_stop_string_is_sent_and_is_the_models_own_ending(pair):
    engine, proxy = pair(ParsingSglang(chat_template="chatml", write_calls=as_hermes))
    engine.script(Say(hermes().removesuffix("}\n</tool_call>"), end={"matched_stop": "<|im_end|>"}))
    assert (calls(proxy.chat()), engine.last.body["stop"]) == (OSLO, ["<|im_end|>"])
