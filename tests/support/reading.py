"""Reading a reply with the core alone, without HTTP."""

from dataclasses import dataclass

from proxy.core.events import Call, Fragment, Rejected, Started
from proxy.core.reader import Delta, Reader
from proxy.core.reply import Reply
from proxy.core.scan.cursor import run_to_end
from proxy.profile import Profile, PromptEnd
from proxy.prompt.ask import Ask
from proxy.request.chat import read_request
from proxy.turn.attempt import rules_for
from proxy.turn.follow_ups.base import first_ask
from proxy.turn.follow_ups.forced import under_constraint
from proxy.turn.policy import Policy
from proxy.turn.rehearsal import rehearse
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


def delta_of(piece):
    if isinstance(piece, str):
        return Delta(piece)
    reasoning = piece.get("reasoning_content") or piece.get("reasoning") or ""
    return Delta(piece.get("content") or "", reasoning, piece.get("tool_calls"))


def read_case(case, pieces, *, live=False):
    request, policy = request_of(case), Policy()
    ask = under_constraint(request) if request.forced else first_ask(request, policy)
    opened = policy.vocabulary().opened_by(prompt_end(case))
    block = (opened, policy.vocabulary().closer_of(opened)) if opened else None
    profile = Profile(continues=True, prompt_end=PromptEnd(opened), reasoning_block=block)
    deltas = [*map(delta_of, pieces), Delta(finish="length" if case.get("finish") == "length" else "stop")]
    rehearsal = run_to_end(rehearse(ask, policy, profile, deltas, live=live))
    reader = rehearsal.attempt.reader
    reply = reader.reply
    words = rehearsal.attempt.release() if rehearsal.asks_again else rehearsal.next_step.words
    events = [*rehearsal.events, *words, *reply.calls[len(reply.findings.live_calls) :]]
    calls = [(call.name, call.arguments) for call in reply.calls]
    return Outcome(Reading(reply.content, reply.reasoning, calls), reply, events, rehearsal.asks_again, reader.broken)


def read(raw, tools, *, size=None, finish="stop", **options):
    pieces = [raw[at : at + size] for at in range(0, len(raw), size)] if size else [raw]
    return read_case({"tools": tools, "finish": finish}, pieces, **options)
