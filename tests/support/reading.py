"""Reading a reply with the core alone, without HTTP."""

from dataclasses import dataclass

from proxy.core.events import Call, Fragment, Rejected, Started
from proxy.core.mending.shortfalls import shortfalls
from proxy.core.reader import Delta, Reader
from proxy.core.reply import Reply
from proxy.core.scan.cursor import run_to_end
from proxy.profile import Profile
from proxy.prompt.plan import Ask
from proxy.request.chat import read_request
from proxy.turn.attempts import rules_for
from proxy.turn.follow_ups.forbidden import forbids_calls
from proxy.turn.policy import Policy
from tests.support.cases import Reading, declare, prompt_end


@dataclass
class Outcome:
    reading: Reading
    reply: Reply
    events: list
    asked_again: bool
    broken: Rejected | None

    @property
    def streamed_calls(self):
        """The calls as a client that joins fragments sees them, a started but unfinished one included."""
        calls, started = [], False
        for event in self.events:
            if isinstance(event, Started):
                calls.append((event.name, ""))
                started = True
            elif isinstance(event, Fragment):
                calls[-1] = (calls[-1][0], calls[-1][1] + event.text)
            elif isinstance(event, Call):
                calls += [] if started else [(event.name, event.arguments)]
                started = False
        return calls


def request_of(case):
    messages = [*case.get("history", []), {"role": "user", "content": "Go."}]
    return read_request({"messages": messages, "tools": declare(case["tools"]), **case.get("request", {})})


def start(case, *, live=False):
    rules = rules_for(Ask(request_of(case)), Policy(), Profile(), live=live)
    return Reader(rules, rules.vocabulary.opened_by(prompt_end(case)))


def feed(reader, delta):
    return run_to_end(reader.read(delta))


def read_case(case, pieces, **options):
    reader, events = start(case, **options), []
    for piece in pieces:
        if isinstance(piece, str):
            events += feed(reader, Delta(piece))
        else:
            reasoning = piece.get("reasoning_content") or piece.get("reasoning") or ""
            delta = Delta(piece.get("content") or "", reasoning, piece.get("tool_calls"))
            events += feed(reader, delta)
    events += feed(reader, Delta(finish="length" if case.get("finish") == "length" else "stop"))
    events += reader.close()
    reply = reader.reply
    asked_again = not reply.cut and any(shortfall.kind != "in_doubt" for shortfall in shortfalls(reply))
    if forbids_calls(request_of(case)):
        asked_again = read_case(case | {"request": {}}, pieces).reply.is_only_calls
    events += reply.calls[len(reply.findings.live_calls) :]
    calls = [(call.name, call.arguments) for call in reply.calls]
    return Outcome(Reading(reply.content, reply.reasoning, calls), reply, events, asked_again, reader.broken)


def read(raw, tools, *, size=None, finish="stop", **options):
    pieces = [raw[at : at + size] for at in range(0, len(raw), size)] if size else [raw]
    return read_case({"tools": tools, "finish": finish}, pieces, **options)
