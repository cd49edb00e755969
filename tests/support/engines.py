"""Stand-ins for the engines. Each refuses, drops and swallows what its source does; its recipe has the facts."""

import json
import re
from collections import deque

from tests.support.engine import Engine, Refuse, plain, sse

SPECIAL = re.compile(r"<\|[a-z_]+\|>|\[TOOL_CALLS\]|\[ARGS\]")
CALL = re.compile(r"<tool_call>.*</tool_call>|<\|channel\|>commentary to=.*", re.DOTALL)


def past_calls(body):
    return [call for message in body["messages"] for call in message.get("tool_calls") or []]


def require_json_arguments(body, status=400):
    for call in past_calls(body):
        try:
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
        except (ValueError, TypeError, AssertionError):
            raise Refuse("Failed to parse tool call arguments as JSON", status) from None


def tokens(text):
    return list(map(ord, text))


def text_of(ids):
    return "".join(map(chr, ids))


def decoded(body, swallow=False):
    def alter(text):
        text = CALL.sub("", text) if swallow else text
        return SPECIAL.sub("", text) if body.get("skip_special_tokens", True) else text

    return alter


class Tokenizing(Engine):
    prompt_key = "prompt"
    encode = staticmethod(tokens)
    decode = staticmethod(text_of)

    def __init__(self, *arguments, **traits):
        super().__init__(*arguments, **traits)
        self.rendered = deque(maxlen=64)

    def rendered_to(self, ids):
        """The request to /tokenize with whose tokens a prompt begins."""
        return next((body for start, body in reversed(list(self.rendered)) if ids[: len(start)] == start), {})

    def route(self, handler, path, body):
        if path == "/tokenize":
            ids = self.encode(body["prompt"] if "prompt" in body else self.render(body, self.tools_to_tokenize(body)))
            if "messages" in body:
                self.rendered.append((ids, body))
            return {"tokens": ids, "count": len(ids), "max_model_len": 32768}
        if path == "/detokenize":
            return {self.prompt_key: self.decode(body["tokens"])}
        return super().route(handler, path, body)

    def tools_to_tokenize(self, body):
        return body.get("tools")


class Vllm(Tokenizing):
    owner = "vllm"
    version = (0, 33, 0)
    parser = False
    mistral = False
    default_limit = None
    last_refusal = None

    def route(self, handler, path, body):
        if path == "/version":
            return {"version": ".".join(map(str, self.version))}
        if path == "/v1/completions":
            assert "max_tokens" in body, "without a limit this route stops after 16 tokens"
            handler.seen.body = self.rendered_to(body["prompt"]) | body
            prompt = body["prompt"] if isinstance(body["prompt"], str) else self.decode(body["prompt"])
            return self.generate(handler, body, prompt, decoded(body))
        if path == "/v1/chat/completions" and body.get("min_tokens", 0) >= 32768:
            room = 32768 - len(self.encode(self.render(body, None)))
            raise Refuse(f"min_tokens must be less than or equal to max_tokens={self.default_limit or room}.")
        if self.mistral and body and "chat_template_kwargs" in body and self.version >= (0, 12):
            raise Refuse("chat_template is not supported for Mistral tokenizers")
        return super().route(handler, path, body)

    def next_reply(self, handler, prompt):
        """What it has refused as token ids, it refuses on the chat route too."""
        refused, self.last_refusal = self.last_refusal, None
        if refused and refused[0] == prompt and handler.path != "/v1/completions":
            raise refused[1]
        try:
            return super().next_reply(handler, prompt)
        except Refuse as refusal:
            self.last_refusal = (prompt, refusal) if handler.path == "/v1/completions" else None
            raise

    def tools_to_tokenize(self, body):
        options = body.get("chat_template_kwargs") or {}
        return options.get("tools") or (body.get("tools") if self.version >= (0, 9) else None)

    def chat(self, handler, body):
        harmony, options = "gpt-oss" in self.model, body.get("chat_template_kwargs") or {}
        tools = body.get("tools")
        choice = body.get("tool_choice", "auto" if tools else "none")
        if tools == [] or (choice != "none" and not tools):
            raise Refuse("`tools` must be set, and not empty")
        if choice == "auto" and not (self.parser or self.mistral or harmony):
            raise Refuse('"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set')
        if choice not in ("auto", "none") and not self.parser:
            raise Refuse(f"tool_choice={choice!r} requires --tool-call-parser to be set")
        if self.version < (0, 6, 4) and ("tools" in options or (tools and choice == "none")):
            raise Refuse("got multiple values for keyword argument 'tools'")
        if self.version <= (0, 6, 4) and body.keys() & {"return_prompt_text", "max_completion_tokens"}:
            raise Refuse("Extra inputs are not permitted")
        require_json_arguments(body)
        if self.mistral:
            if body.get("skip_special_tokens") is False and self.version < (0, 12):
                raise Refuse("skip_special_tokens=False is not supported for Mistral tokenizers.")
            if not all(re.fullmatch(r"[A-Za-z0-9]{9}", call["id"]) for call in past_calls(body)):
                raise Refuse("Tool call id must be a-z, A-Z, 0-9, with a length of 9.")
            return self.generate(handler, body, self.render(body, tools))
        shown = options.get("tools") if not harmony else None
        shown = shown or (tools if choice != "none" or self.version >= (0, 10) else None)
        swallows = harmony or (self.parser and self.version > (0, 21) and choice == "none" and bool(shown))
        body = body if self.version >= (0, 24) else body | {"return_prompt_text": False}
        return self.generate(handler, body, self.render(body, shown), decoded(body, swallows))


class Sglang(Tokenizing):
    owner = "sglang"
    prompt_key = "text"
    parser = False

    def route(self, handler, path, body):
        if path == "/model_info":
            return {"tool_call_parser": "qwen" if self.parser else None}
        return super().route(handler, path, body)

    def error(self, refusal):
        return {"object": "error", "message": refusal.message, "type": "BadRequest", "code": refusal.status}

    def chat(self, handler, body):
        if "tools" in (body.get("chat_template_kwargs") or {}):
            raise Refuse("got multiple values for keyword argument 'tools'")
        if body.get("tool_choice", "auto") not in ("auto", "none") and "response_format" in body:
            raise Refuse("tool_choice cannot be combined with response_format")
        require_json_arguments(body)
        tools = body.get("tools") if body.get("tool_choice") != "none" else None
        prompt = text_of(body["input_ids"]) if "input_ids" in body else self.render(body, tools)
        self.generate(handler, body, prompt, decoded(body, self.parser and bool(tools)))


class LmDeploy09(Engine):
    """The real 0.6.1 and 0.18 run in tests/real. The versions between drop the tools under `none`."""

    owner = "lmdeploy"

    def route(self, handler, path, body):
        if path == "/v1/encode":
            return {"input_ids": tokens(body["input"] + (self.prompt_end if body["do_preprocess"] else ""))}
        return super().route(handler, path, body)

    def error(self, refusal):
        return {"object": "error", "message": refusal.message, "type": "invalid_request_error", "code": refusal.status}

    def usage(self, prompt):
        return {"prompt_tokens": len(prompt), "completion_tokens": 7, "total_tokens": len(prompt) + 7}

    def chat(self, handler, body):
        tools, choice = body.get("tools"), body.get("tool_choice", "auto")
        if "tools" in (body.get("chat_template_kwargs") or {}):
            raise Refuse("got multiple values for keyword argument 'tools'")
        if choice == "none":
            tools = None
        require_json_arguments(body)
        self.generate(handler, body, self.render(body, tools), decoded(body))


class Ollama09(Engine):
    """The real 0.24 runs in tests/real. This version has no raw route."""

    owner = "library"

    def route(self, handler, path, body):
        if path == "/api/version":
            return {"version": "0.9.6"}
        if path == "/api/show":
            return {"capabilities": ["completion", *(["tools"] if self.template_has_tools else [])]}
        return super().route(handler, path, body)

    def chat(self, handler, body):
        if body.get("tools") and not self.template_has_tools:
            raise Refuse("m does not support tools")
        if any(isinstance(message["content"], list) and message["role"] == "tool" for message in body["messages"]):
            raise Refuse("a result that is sent as parts loses its id")
        require_json_arguments(body)
        super().chat(handler, body)


class Djl(Engine):
    """Rolling batch with a tool parser, as recordings/djl shows it."""

    def route(self, handler, path, body):
        if path == "/v1/models":
            raise Refuse("Not Found", 404)
        return {} if path == "/ping" else super().route(handler, path, body)

    def error(self, refusal):
        return {"code": refusal.status, "error": refusal.message}

    def chat(self, handler, body):
        tool_choice = body.get("tool_choice", "auto" if body.get("tools") else "none")
        if tool_choice == "required":
            raise Refuse('Input Parsing failed. tool_choice = "required" is not supported!', 424)
        prompt = self.render(body, body.get("tools"))
        if not body.get("stream"):
            return handler.json({"usage": {"prompt_tokens": len(prompt)}})
        text = self.next_reply(handler, prompt).pieces
        choice = {
            "index": 0,
            "delta": {"content": text if tool_choice == "none" else ""},
            "logprobs": [{"content": []}],
        }
        handler.start("application/jsonlines")
        handler.send(json.dumps({"choices": [choice | {"finish_reason": "eos_token"}]}).encode() + b"\n\n")
        return handler.send(b"")


class LlamaCpp6800(Engine):
    """The real 9222 runs in tests/real. This build also compiles the schemas of the tools that it renders."""

    owner = "llamacpp"

    def route(self, handler, path, body):
        if path == "/apply-template":
            if any("description" not in tool["function"] for tool in body.get("tools", ())):
                raise Refuse("Failed to parse tools: key 'description' not found", 500)
            tools = body.get("tools") or (body.get("chat_template_kwargs") or {}).get("tools")
            return {"prompt": self.render(body, tools)}
        if path == "/completion":
            prompt = body["prompt"]
            reply = self.next_reply(handler, prompt if isinstance(prompt, str) else prompt["prompt_string"])
            if callable(reply):
                return reply(handler)
            text = "".join(reply.pieces)
            text = SPECIAL.sub(lambda token: token[0] if token[0] in body["preserved_tokens"] else "", text)
            why = "limit" if reply.finish == "length" else "eos"
            end = {"content": "", "stop": True, "stop_type": why, "tokens_evaluated": 11, "tokens_predicted": 7}
            return handler.stream(sse({"content": text, "stop": False}, end))
        return super().route(handler, path, body)

    def chat(self, handler, body):
        self.generate(handler, body, self.render(body, (body.get("chat_template_kwargs") or {}).get("tools")))


class Windowed(Vllm):
    """A text-only model whose prompt and token limit must fit its window. A token is a character."""

    window = 4096

    def route(self, handler, path, body):
        contents = [message["content"] for message in (body or {}).get("messages", ())]
        if any(isinstance(plain(content), list) for content in contents):
            raise Refuse("m is not a multimodal model")
        answer = super().route(handler, path, body)
        if path == "/v1/models":
            answer["data"][0]["max_model_len"] = self.window
        if path == "/tokenize":
            answer["max_model_len"] = self.window
        return answer

    def usage(self, prompt):
        size = len(self.encode(prompt))
        return {"prompt_tokens": size, "completion_tokens": 7, "total_tokens": size + 7}

    def generate(self, handler, body, prompt, alter=lambda text: text):
        limit = body.get("max_tokens", 1)
        if len(self.encode(prompt)) + limit > self.window:
            raise Refuse(
                f"This model's maximum context length is {self.window} tokens. However, you requested {limit} output "
                f"tokens and your prompt contains at least {max(1, self.window - limit + 1)} input tokens."
            )
        return super().generate(handler, body, prompt, alter)
