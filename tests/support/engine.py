"""A scripted engine on a loopback socket. Subclasses in `engines.py` refuse what the real ones refuse."""

import json
import socket
import struct
import sys
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}
DONE = b"data: [DONE]\n\n"


class Refuse(Exception):
    def __init__(self, message, status=400):
        self.message, self.status = message, status


@dataclass
class Say:
    """A reply: text, pieces of text, or deltas that the engine has parsed. `end` adds fields to the last choice."""

    pieces: str | list
    finish: str = "stop"
    end: dict = field(default_factory=dict)


@dataclass
class Seen:
    method: str
    path: str
    headers: dict
    body: dict | None
    """For a prompt of token ids, it also has the fields from which they were rendered."""
    raw: bytes
    prompt: str = ""


def chunk(delta=None, finish=None, index=0, **more):
    return {"choices": [{"index": index, "delta": delta or {}, "finish_reason": finish, **more}]}


def sse(*events):
    return b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in events)


def plain(content):
    is_text = isinstance(content, list) and all(part["type"] == "text" for part in content)
    return "\n".join(part["text"] for part in content) if is_text else content


def in_no_dialect(calls):
    """A template from which nothing is learnt, so that a forced call is held to a schema."""
    return "".join(
        f"{call['function']['arguments']} went to {call['function']['name']} as {call['id']}" for call in calls
    )


def as_hermes(calls):
    functions = (call["function"] for call in calls)
    return "\n".join(
        f'<tool_call>\n{{"name": "{f["name"]}", "arguments": {f["arguments"]}}}\n</tool_call>' for f in functions
    )


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        body = json.loads(raw) if raw.startswith(b"{") else None
        self.seen = Seen(self.command, self.path, {k.lower(): v for k, v in self.headers.items()}, body, raw)
        engine = self.server
        engine.requests.append(self.seen)
        try:
            if engine.down:
                raise Refuse("Loading model", 503)
            answer = engine.route(self, self.path, body)
        except Refuse as refusal:
            return self.json(engine.error(refusal), refusal.status)
        return answer is None or self.json(answer)

    do_GET = do_POST = do_DELETE = serve

    def json(self, body, status=200, **headers):
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"content-type": "application/json", "content-length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def start(self, content_type="text/event-stream"):
        self.send_response(200)
        self.send_header("content-type", content_type)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()

    def send(self, data):
        """No data ends the body."""
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def stream(self, *parts):
        self.start()
        for part in (*filter(None, parts), b""):
            self.send(part)

    def end_headers(self):
        if self.close_connection:
            self.send_header("connection", "close")
        super().end_headers()

    def hang_up(self):
        self.close_connection = True

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True
        self.rfile.close()
        self.connection.close()

    def peer_left(self, timeout=10):
        self.connection.settimeout(timeout)
        self.close_connection = True
        with suppress(ConnectionError):
            return self.connection.recv(1) == b""
        return True

    def log_message(self, *arguments):
        pass


class Engine(ThreadingHTTPServer):
    """A generic server. Each generation takes the next scripted reply: a Say, a text, a Refuse or a function."""

    request_queue_size = 256
    owner = "someone"
    prompt_end = "<|im_start|>assistant\n"

    def __init__(self, port=0, **traits):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies, self.requests, self.generations = deque(), [], []
        self.down = False
        self.model = "m"
        self.template_has_tools = True
        self.write_calls = in_no_dialect
        self.template_check = lambda messages: None
        vars(self).update(traits)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, address)

    def script(self, *replies):
        self.replies = deque(replies)
        self.generations.clear()

    @property
    def last(self):
        return self.generations[-1]

    def error(self, refusal):
        return {"error": {"message": refusal.message, "type": "BadRequestError", "code": refusal.status}}

    def render(self, body, tools):
        self.template_check(body["messages"])
        shown = self.template_has_tools
        turns = [json.dumps(tools)] if tools and shown else []
        for message in body["messages"]:
            calls = self.write_calls(message["tool_calls"]) if shown and "tool_calls" in message else ""
            turns.append(f"<|im_start|>{message['role']}\n{plain(message['content'])}{calls}<|im_end|>")
        end = self.prompt_end(body) if callable(self.prompt_end) else self.prompt_end
        return "\n".join([*turns, end])

    def route(self, handler, path, body):
        if path == "/v1/models":
            return {"data": [{"id": "m", "root": self.model, "owned_by": self.owner, "max_model_len": 32768}]}
        if path == "/v1/chat/completions":
            return self.chat(handler, body)
        raise Refuse("Not Found", 404)

    def chat(self, handler, body):
        self.generate(handler, body, self.render(body, body.get("tools")))

    def next_reply(self, handler, prompt):
        if "Hello." in prompt:  # a probe
            return Say("ok")
        handler.seen.prompt = prompt
        self.generations.append(handler.seen)
        reply = self.replies.popleft() if self.replies else Refuse("there is no further reply")
        if isinstance(reply, Refuse):
            raise reply
        return reply if isinstance(reply, Say) or callable(reply) else Say(reply)

    def usage(self, prompt):
        return USAGE

    def generate(self, handler, body, prompt, alter=lambda text: text):
        reply = self.next_reply(handler, prompt)
        if callable(reply):
            return reply(handler)
        pieces = [reply.pieces] if isinstance(reply.pieces, str) else reply.pieces
        deltas = [{"content": alter(piece)} if isinstance(piece, str) else piece for piece in pieces]
        events = [chunk({"role": "assistant"}), *map(chunk, deltas), chunk(finish=reply.finish, **reply.end)]
        if "prompt" in body:
            for choice in (event["choices"][0] for event in events):
                if choice["delta"].keys() <= {"role", "content"}:
                    choice["text"] = choice.pop("delta").get("content", "")
        if body.get("return_prompt_text"):
            events[0]["prompt_text"] = prompt
        if not body.get("stream"):
            text = "".join(delta.get("content", "") for delta in deltas)
            message = {"index": 0, "message": {"content": text}, "finish_reason": reply.finish}
            return handler.json({"choices": [message], "usage": self.usage(prompt)})
        wants_usage = (body.get("stream_options") or {}).get("include_usage") or "Hello." not in prompt
        return handler.stream(sse(*events, *[{"choices": [], "usage": self.usage(prompt)}] * wants_usage), DONE)
