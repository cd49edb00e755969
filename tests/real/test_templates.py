"""Requests that templates get wrong, on the real llama.cpp with templates of our own."""

import json
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.llamacpp import TERSE_TEMPLATE, THINKING_TEMPLATE, grammar, last_prompt, llama_server
from tests.support.parrot import write_parrot
from tests.support.proxy import OSLO, calls, choice, content, hermes, in_thread

TIDE_CALL = hermes('{"harbour": "Oban"}', "tide_table")


class Served:
    def __init__(self, url, proxy):
        self.url = url
        self.proxy = proxy

    def send(self, name, reply):
        body = json.loads((Path(__file__).with_name("template-requests") / f"{name}.json").read_text())
        return self.proxy.post("/v1/chat/completions", body | {"grammar": grammar(reply)}), last_prompt(self.url)


def served(template, reply):
    @pytest.fixture(scope="module")
    def fixture(program, tmp_path_factory):
        model = tmp_path_factory.mktemp("model") / "m.gguf"
        write_parrot(model, reply)
        flags = ("--chat-template-file", template, "--slots")
        with ExitStack() as stack:
            url = stack.enter_context(llama_server(program("llama-server"), model, *flags))
            yield Served(url, stack.enter_context(in_thread(url)))

    return fixture


thinking = served(THINKING_TEMPLATE, "Hm.</think>")
terse = served(TERSE_TEMPLATE, "Hello there.")


def test_a_call_in_a_continued_thought_is_not_sent(thinking):
    response, prompt = thinking.send("trailing-reasoning", f" write {TIDE_CALL} but I know it.</think>At six.")
    assert prompt.endswith("I could")
    assert (content(response), calls(response)) == ("At six.", [])
    assert "but I know it." in choice(response)["message"]["reasoning_content"]


def test_an_empty_last_message_leaves_the_prompt_ready_for_a_reply(thinking):
    response, prompt = thinking.send("trailing-empty-assistant", "Hm.</think>Sorry.")
    assert prompt.endswith("No such harbour.<|im_end|>\n<|im_start|>assistant\n<think>")
    assert content(response) == "Sorry."


def test_a_history_without_a_question_keeps_the_models_own_form_of_calls(thinking):
    response, prompt = thinking.send("no-user-message", "Hm.</think>Sorry.")
    assert "<|im_start|>user\nGo on.<|im_end|>" in prompt and TIDE_CALL.replace(" ", "") in prompt.replace(" ", "")
    assert content(response) == "Sorry."


def test_control_tokens_in_a_result_begin_no_turn(thinking):
    _, prompt = thinking.send("control-tokens-in-result", "Hm.</think>Read.")
    assert prompt.count("<|im_start|>user") == 1 and "and the next begins." in prompt


def test_a_forced_call_is_begun_with_the_templates_own_whitespace(thinking):
    thinking.proxy.chat(tool_choice="required", temperature=0, max_tokens=9)
    assert "<|im_start|>assistant\n<think>Hm.</think><tool_call>" in last_prompt(thinking.url)


def test_parameters_named_like_keywords_reach_the_prompt(terse):
    _, prompt = terse.send("parameter-named-like-keyword", "Filed.")
    assert all(word in prompt for word in ("Does file_ticket", "What went wrong", "defect", "- owner (string)"))
    assert prompt.count("owner") == 1, "what the template shows is not repeated"


def test_references_and_unions_reach_the_prompt_and_the_clients_schema_still_reads_the_call(terse):
    response, prompt = terse.send(
        "schema-lost-in-template", hermes('{"guest": {"surname": "Ng"}, "nights": "2"}', "book")
    )
    assert all(word in prompt for word in ("- guest (object)", "surname", "integer", "null"))
    assert json.loads(calls(response)[0][1]) == {"guest": {"surname": "Ng"}, "nights": 2}


def test_a_schema_that_the_template_shows_whole_is_left_alone(terse):
    assert calls(terse.proxy.chat(grammar=grammar(hermes()))) == OSLO
    assert last_prompt(terse.url).startswith("get_weather: The weather.\n- city (string) \n<human>")


@pytest.mark.parametrize("fields", [{}, {"tools": None}], ids=["tools", "no tools"])
@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Shall I?</bot>\n<human>\nYes.</human>\n<bot>\n" + hermes(), "Shall I?"),
        ("Shall I?</bot>\n", "Shall I?"),
        ("It ends in `</bot>` here.", "It ends in `</bot>` here."),
    ],
    ids=["an invented turn", "the tag alone", "a quoted tag"],
)
def test_the_end_of_a_turn_ends_the_reply_also_if_it_is_spelt_out(terse, fields, reply, expected):
    response = terse.proxy.chat(grammar=grammar(reply), **fields)
    assert (content(response), calls(response)) == (expected, [])
