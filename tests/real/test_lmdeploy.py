import pytest

from tests.support.proxy import ARGUMENTS, OSLO, QUESTION, calls, choice, content, past_call, second_turn

BARE = f'{{"name": "get_weather", "arguments": {ARGUMENTS}}}'
CALL = "<tool_call>\n<function=get_weather>\n<parameter=city>\nOslo\n</parameter>\n</function>\n</tool_call>"
CLOSED = "<think>\n\n</think>\n\n"


def thinking(on):
    return {"chat_template_kwargs": {"enable_thinking": on}}


def test_a_forced_call_thinks_first_and_is_no_reasoning_under_a_reasoning_parser(parsing_qwen, before):
    parsing_qwen.script("Hm.</think>", BARE)
    response = before(parsing_qwen).chat(tool_choice="required")
    assert (calls(response), choice(response)["message"]["reasoning_content"]) == (OSLO, "Hm.")
    first, second = parsing_qwen.prompts()
    assert first.endswith("<think>\n") and second.endswith(CLOSED)


def test_a_second_attempt_under_a_reasoning_parser(parsing_qwen, before):
    parsing_qwen.script("Hm.</think>" + CALL.replace("get_weather", "order_pizza"), "Hm.</think>" + CALL)
    assert calls(before(parsing_qwen).chat()) == OSLO


def test_it_cannot_continue_so_it_is_told_and_its_later_call_is_taken_whole(quiet_qwen, before):
    quiet_qwen.script(CALL.replace("get_weather", "get_wether"), CALL.replace("Oslo", "Rome"))
    assert calls(before(quiet_qwen).chat()) == [("get_weather", '{"city": "Rome"}')]
    assert "this call was not run" in quiet_qwen.prompts()[1]


def test_an_answer_after_a_block_that_closes_at_once_is_no_reasoning(parsing_qwen, before):
    parsing_qwen.script("</think>Hi.")
    assert choice(before(parsing_qwen).chat())["message"] == {"role": "assistant", "content": "Hi."}


def test_thinking_is_switched_for_one_request(quiet_qwen, parsing_qwen, before):
    proxy = before(quiet_qwen)
    quiet_qwen.script(f"Perhaps {CALL}\n</think>\n\nNo need.", "Hi.")
    response = proxy.chat(**thinking(True))
    assert (content(response), calls(response)) == ("No need.", [])
    assert content(proxy.chat()) == "Hi."
    parsing_qwen.script("Hi.")
    assert content(before(parsing_qwen).chat(**thinking(False))) == "Hi."


@pytest.mark.parametrize(
    ("name", "messages", "remedy"),
    [
        ("new_llama", second_turn(past_call("a"), past_call("b")), "one_call_a_turn"),
        ("quiet_qwen", [QUESTION, {"role": "system", "content": "Be brief."}], "leading_system_only"),
    ],
)
def test_a_template_error_that_the_engine_hides_is_remedied(request, before, logged, name, messages, remedy):
    engine = request.getfixturevalue(name)
    engine.script("Fine.")
    response = before(engine).chat(messages=messages)
    assert (content(response), logged(response)["remedies"]) == ("Fine.", [remedy])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", ["old_llama", "new_llama"])
def test_a_prompt_that_is_too_long_is_a_400(request, before, name, stream):
    engine = request.getfixturevalue(name)
    response = before(engine).chat(messages=[{"role": "user", "content": "word " * 5000}], stream=stream)
    assert (response.status_code, "context" in response.json()["error"]["message"]) == (400, True)


def test_a_backend_without_constraints_is_checked_and_warned_of(old_llama, before, logged):
    proxy = before(old_llama)
    old_llama.script(BARE)
    response = proxy.chat(tool_choice="required")
    assert calls(response) == OSLO
    assert "could only be checked" in logged(response)["warnings"][-1]
    old_llama.script("It may rain.")
    assert proxy.chat(tool_choice="required").json()["error"]["code"] == "no_tool_call"


@pytest.mark.parametrize("name", ["old_llama", "new_llama"])
def test_special_tokens_arrive(request, before, name):
    engine = request.getfixturevalue(name)
    engine.script(f"[TOOL_CALLS]get_weather[ARGS]{ARGUMENTS}")
    assert calls(before(engine).chat()) == OSLO
