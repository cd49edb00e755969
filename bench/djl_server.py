"""DJL Serving's own Python code before a running vLLM, in the place of DJL's Java server. recordings/djl came from it.

PYTHONPATH=djl-serving/engines/python/setup python bench/djl_server.py MODEL_FOLDER VLLM_URL PORT rolling|async

Run it with the Python of vLLM 0.32. `djl_python` reads each request, and writes each chunk and each error. The routes
and the error's envelope follow the Java source. Rolling batch gets the `hermes` parser, and the async handler vLLM's.
"""

import importlib
import json
import sys
from collections.abc import Iterator
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

# DJL is written for an older vLLM, which had these modules under other names.
for old, new in {
    "chat_utils": "renderers.chat_utils",
    "openai.engine.protocol": "entrypoints.serve.engine.protocol",
}.items():
    sys.modules[f"vllm.entrypoints.{old}"] = importlib.import_module(f"vllm.{new}")

from djl_python.chat_completions import vllm_chat_utils  # noqa: E402
from djl_python.lmi_vllm import request_response_utils as async_handler  # noqa: E402
from djl_python.request import Request as DjlRequest  # noqa: E402
from djl_python.request_io import TextInput, Token  # noqa: E402
from vllm.config import ModelConfig  # noqa: E402
from vllm.tokenizers import get_tokenizer  # noqa: E402
from vllm.tool_parsers import ToolParserManager  # noqa: E402

# DJL checks a prompt's length only if the template gives text, which is no longer the default.
vllm_chat_utils.safe_apply_chat_template = partial(vllm_chat_utils.safe_apply_chat_template, tokenize=False)

MODEL, VLLM, PORT, MODE = sys.argv[1:]
TOKENIZER = get_tokenizer(MODEL)
BATCH = SimpleNamespace(
    get_tool_parser=lambda: ToolParserManager.get_tool_parser("hermes")(TOKENIZER),
    get_reasoning_parser=lambda: None,
    get_chat_template=lambda: None,
    get_chat_template_content_format=lambda: "auto",
    get_default_sampling_params=dict,
    is_mistral_tokenizer=False,
    vllm_configs=SimpleNamespace(enable_auto_tool_choice=True),
    engine=SimpleNamespace(model_config=ModelConfig(MODEL, max_model_len=2048, dtype="float32")),
)


class HandlerError(Exception):
    """A status and a message, which the Java server turns into a response."""


def post(path, body):
    request = Request(VLLM + path, json.dumps(body | {"model": "m"}).encode(), {"content-type": "application/json"})
    return build_opener(ProxyHandler({})).open(request, timeout=600)


def rolling_batch(body) -> Iterator[str]:
    try:
        text, parameters = vllm_chat_utils.parse_chat_completions_request_vllm(dict(body), BATCH, TOKENIZER)
    except Exception as error:
        raise HandlerError(424, f"Input Parsing failed. Ensure that the request payload is valid. {error}") from None
    ids = parameters["engine_prompt"]["prompt_token_ids"]
    sampling = parameters["sampling_params"]
    fields = {name: getattr(sampling, name) for name in ("temperature", "max_tokens", "stop", "skip_special_tokens")}
    if sampling.structured_outputs:
        fields["structured_outputs"] = {"json": sampling.structured_outputs.json}
    request = DjlRequest(TextInput(request_id=1, input_text=text, parameters=parameters, tokenizer=TOKENIZER))
    request.request_output.prompt_tokens_details = [Token(one, "") for one in ids]
    for line in post("/v1/completions", fields | {"prompt": ids, "stream": True}):
        if line.startswith(b"data: {"):
            choice = json.loads(line[6:])["choices"][0]
            reason = {"stop": "eos_token"}.get(choice["finish_reason"], choice["finish_reason"])
            request.set_next_token(Token(0, choice["text"]), last_token=bool(reason), finish_reason=reason)
            yield request.get_next_token()
            request.reset_next_token()


def asynchronous(body) -> Iterator[str]:
    try:
        response = post("/v1/chat/completions", body)
    except HTTPError as error:
        async_handler.create_non_stream_output = raise_handler_error
        async_handler.vllm_non_stream_output_formatter(async_handler.ErrorResponse(**json.load(error)))
    if not body.get("stream"):
        yield response.read().decode()
    for line in filter(bytes.strip, response):
        yield async_handler.vllm_stream_output_formatter(line.decode())[0] + "\n"


def raise_handler_error(data, error, code):
    raise HandlerError(code, error)


class Routes(BaseHTTPRequestHandler):
    def do_GET(self):
        is_ping = self.path == "/ping"
        self.answer(200 if is_ping else 404, ["{}" if is_ping else '{"code": 404, "message": "Not found."}'])

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        try:
            self.answer(200, list((rolling_batch if MODE == "rolling" else asynchronous)(body)))
        except HandlerError as error:
            self.answer(error.args[0], [json.dumps({"code": error.args[0], "error": error.args[1]})])

    def answer(self, status, pieces):
        self.send_response(status)
        self.send_header("content-type", "application/jsonlines" if pieces[1:] else "application/json")
        self.end_headers()
        self.wfile.writelines(piece.encode() for piece in pieces)


ThreadingHTTPServer(("127.0.0.1", int(PORT)), Routes).serve_forever()
