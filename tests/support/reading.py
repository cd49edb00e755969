"""Reading a reply with the core alone, without HTTP."""

from dataclasses import dataclass

from proxy.core.events import Call, Fragment, Started
from proxy.core.mending.faults import doubts, failed_calls, faulty_calls
from proxy.core.mending.stalls import announced_call, is_silent
from proxy.core.reply import Delta, Reply
from proxy.profile import Profile
from proxy.prompt.plan import Ask
from proxy.request.chat import read_request
from proxy.turn.attempts import rules_for
from proxy.turn.forbidden import forbids_calls
from proxy.turn.policy import Policy
from tests.support.cases import Reading, declare, prompt_end


@dataclass
class Outcome:
    reading: Reading
    reply: Reply
    events: list
    asked_again: bool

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
    return Reply(rules, rules.vocabulary.opened_by(prompt_end(case)))


def feed(reply, delta):
    reply.feed(delta)
    while reply.step():
        pass
    return reply.take()


def read_case(case, pieces, **options):
    reply, events = start(case, **options), []
    for piece in pieces:
        if isinstance(piece, str):
            events += feed(reply, Delta(piece))
        else:
            reasoning = piece.get("reasoning_content") or piece.get("reasoning") or ""
            delta = Delta(piece.get("content") or "", reasoning, piece.get("tool_calls"))
            events += feed(reply, delta)
    events += feed(reply, Delta(finish="length" if case.get("finish") == "length" else "stop"))
    asked_again = bool(
        faulty_calls(reply) or failed_calls(reply) or doubts(reply) or announced_call(reply) or is_silent(reply)
    )
    if forbids_calls(request_of(case)):
        asked_again = read_case(case | {"request": {}}, pieces).reply.is_only_calls
    events += reply.close() + reply.calls[len(reply.sent_calls) :]
    calls = [(call.name, call.arguments) for call in reply.calls]
    return Outcome(Reading(reply.content, reply.reasoning, calls), reply, events, asked_again)


def read(raw, tools, *, size=None, finish="stop", **options):
    pieces = [raw[at : at + size] for at in range(0, len(raw), size)] if size else [raw]
    return read_case({"tools": tools, "finish": finish}, pieces, **options)
