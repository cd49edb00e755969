"""Drives the real Claude Code, Codex CLI and opencode through a working day, against a scripted model.

python -m bench.agents [claude] [codex] [opencode]        each must be on the PATH:
npm install @anthropic-ai/claude-code @openai/codex opencode-ai

Each agent is set up by its recipe in docs/clients.md, with a scratch home, no telemetry and a cleared environment.
"""

import argparse
import base64
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import deque
from itertools import pairwise
from pathlib import Path

from bench.agent_setups import AGENTS, Agent, recipe
from tests.support.engine import Refuse, Say, as_hermes
from tests.support.engines import Windowed
from tests.support.proxy import hermes, in_process

WINDOW = 131072
SCRATCH = Path(__file__).parents[1] / "build"
END = "<|im_end|>"
SUMMARY = "The notes were read and edited, and more files are to come."
MARKUP = 'say("a \\"quoted\\" word")  # <tool_call>{"name": "x"}</tool_call> </parameter> C:\\new'
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
ASKS_FOR_SUMMARY = re.compile(r"summary|summari[sz]e", re.IGNORECASE)


class Model(Windowed):
    """Gives the scripted replies to an agent's own turns, and answers its requests for a title or a summary."""

    window = WINDOW

    def __init__(self):
        super().__init__(write_calls=as_hermes)
        self.turns = []
        """The prompts of the agent's own turns."""
        self.summaries = 0
        self._ids = {}

    def encode(self, text):
        """A token is four characters, so that an agent's own estimates hold."""
        return [self._ids.setdefault(text[at : at + 4], len(self._ids)) for at in range(0, len(text), 4)]

    def decode(self, ids):
        pieces = list(self._ids)
        return "".join(pieces[one] for one in ids)

    def next_reply(self, handler, prompt):
        if "Hello." in prompt[-400:]:  # a probe
            return Say("ok")
        last_message = prompt.rpartition("<|im_start|>user\n")[2].partition(END)[0]
        if ASKS_FOR_SUMMARY.search(last_message) and SUMMARY not in last_message and "STEP" not in last_message[-200:]:
            self.summaries += 1
            return Say(f"<summary>{SUMMARY}</summary>")
        if not prompt.startswith("[{"):
            return Say("A title")
        self.turns.append(prompt)
        if not self.replies:
            raise Refuse("The script has no further reply.")
        reply = self.replies.popleft()
        return reply if isinstance(reply, Say) else Say(reply)


def call(name, arguments):
    return hermes(json.dumps(arguments), name)


def in_tags(name, arguments):
    """Writes a call as Qwen3.6 does, which is a form that streams once it is long."""
    values = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{values}</function>\n</tool_call>"


class Day:
    """One agent's conversation. Each step is a user's message, the model's replies, and what must then be true."""

    def __init__(self, agent: Agent, model: Model, folder: Path, environment: dict):
        self.agent = agent
        self.model = model
        self.folder = folder
        self.environment = environment
        self.failures = 0
        self.messages = 0
        self.output = ""

    def say(self, *replies):
        """Returns the prompt of the last reply."""
        self.model.replies = deque(replies)
        self.run()
        return self.model.turns[-1] if self.model.turns else ""

    def run(self):
        self.messages += 1
        command = self.agent.command(f"Do STEP {self.messages}.", first=self.messages == 1)
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=180,
        )
        self.output = done.stdout + done.stderr

    def check(self, what, holds):
        holds = holds and not self.model.replies
        print(f"  {'ok    ' if holds else 'FAILED'}  {what}", flush=True)
        if not holds:
            self.failures += 1
            print(f"{self.output[-1500:]}\n--- the last prompt ends:\n{''.join(self.model.turns[-1:])[-1500:]}")

    def holds(self, name, text):
        return (self.folder / name).exists() and (self.folder / name).read_text() == text

    def read(self, name):
        return call(*self.agent.read(self.folder / name))

    def write(self, name, text):
        return call(*self.agent.write(self.folder / name, text))

    def work(self):
        prompt = self.say("".join(map(self.read, ("long1.txt", "a.txt", "b.txt"))), "Read.")
        places = [prompt.find(text) for text in ("long1 line", "content of a", "content of b")]
        self.check("parallel reads arrive in the order of their calls", min(places) > 0 and places == sorted(places))

        self.say(call(*self.agent.edit(self.folder / "a.txt", "content of a", MARKUP)), "Edited.")
        self.check("an edit with quotes and markup", self.holds("a.txt", MARKUP + "\n"))

        self.say(self.write("c.txt", "mended\n").replace('"}}', '",}}}'), "Written.")
        self.check("a damaged call is mended", self.holds("c.txt", "mended\n"))

        from_the_last_key = "".join(self.write("d.txt", "whole\n").rpartition('": "')[1:])
        self.say(self.write("d.txt", "whole\n").replace('"}}', "}}"), from_the_last_key, "Written.")
        self.check("an unreadable call is asked for again", self.holds("d.txt", "whole\n"))
        second_attempt = self.model.turns.pop(-2)
        self.check("the second attempt extends the first prompt", second_attempt.startswith(self.model.turns[-2]))

        self.cut_off()

        prompt = self.say("".join(call(*seen) for seen in self.agent.look(self.folder)), "I cannot see it.")
        self.check("what the model cannot take becomes a note", self.agent.note in prompt)
        self.say(self.write("f.txt", "after\n"), "Written.")
        self.check("the conversation goes on after it", self.holds("f.txt", "after\n"))

        self.say(*(self.read(f"long{number}.txt") for number in (2, 3, 4)), "Read.")
        self.prompts_extend()
        self.long_calls()
        self.overflow()

    def cut_off(self):
        half = Say(self.write("e.txt", "first half, second half\n").partition(", second")[0], "length")
        self.say(half, self.write("e.txt", "short\n"), "Written.")
        if self.model.replies:
            self.model.replies, waiting = deque(), self.model.replies
            told = re.search("cut off|Incomplete", self.output)
            self.check("a cut-off call is not run, and the user is told", told and not (self.folder / "e.txt").exists())
            self.say(*waiting)
        self.check("after a cut-off call only the whole one is run", self.holds("e.txt", "short\n"))

    def long_calls(self):
        text = "A long line. " * 300 + "The end.\n"
        self.say(in_tags(*self.agent.write(self.folder / "h.txt", text)), "Written.")
        self.check("a long call is run", self.holds("h.txt", text))
        for finish, what in (("length", "is cut off"), ("error", "loses its engine")):
            half = in_tags(*self.agent.write(self.folder / "i.txt", text))[:2500]
            self.say(Say([half[at : at + 50] for at in range(0, len(half), 50)], finish), "Going on.")
            went_on = not self.model.replies
            self.model.replies.clear()
            self.check(f"a long call that {what} is not run", not (self.folder / "i.txt").exists())
            told = [line for line in self.output.splitlines() if re.search("error", line, re.IGNORECASE)]
            print(f"          (the agent {'asks the model again' if went_on else 'stops'}, and says {told[-1:]})")

    def prompts_extend(self):
        """Up to the last message's end token, since an agent may add to that message."""
        starts = [prompt.rpartition(END)[0] for prompt in self.model.turns]
        breaks = [(before, after) for before, after in pairwise(starts) if not after.startswith(before)]
        for before, after in breaks:
            same = next((at for at, pair in enumerate(zip(before, after, strict=False)) if len(set(pair)) > 1), 0)
            print(f"    at {same}: {before[same - 80 : same + 200]!r}\n    became: {after[same - 80 : same + 200]!r}")
        self.check(f"each of {len(starts)} prompts extends the one before", not breaks)

    def overflow(self):
        """The engine has less room than the agent was told, as after a restart with other flags."""
        self.model.window = len(self.model.encode(self.model.turns[-1])) + 3000
        self.say(self.read("long5.txt"), self.write("g.txt", "compacted\n"), "Written.")
        if self.model.replies:
            print("          (the turn ended in the overflow, so the user compacts and sends another message)")
            self.agent.compact(self.output, self.environment)
            self.run()
        compacted = self.model.summaries > 0 and SUMMARY in self.model.turns[-1]
        self.check("an overflow is compacted, and work goes on", compacted and self.holds("g.txt", "compacted\n"))


def fill(folder):
    folder.mkdir()
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    for name in "ab":
        (folder / f"{name}.txt").write_text(f"content of {name}\n")
    for number in range(1, 6):
        (folder / f"long{number}.txt").write_text(f"long{number} line of a file that fills the window\n" * 300)
    (folder / "picture.png").write_bytes(base64.b64decode(PIXEL))
    (folder / "paper.pdf").write_text(
        "%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n"
        "3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 9 9]>>endobj\ntrailer<</Root 1 0 R>>\n%%EOF\n"
    )


def try_agent(agent, scratch):
    serve, own_recipe = recipe(agent.title)
    flags = serve.replace("MODEL", "m").split()[4:]
    log = (scratch / "toolmend.log").open("w")
    with log, Model() as model, in_process(model.url, *flags, stderr=log) as proxy:
        home = scratch / "home"
        home.mkdir()
        fill(scratch / "work")
        environment = {"HOME": str(home), "PATH": os.environ["PATH"], "DO_NOT_TRACK": "1"}
        environment |= agent.set_up(home, own_recipe.replace("http://127.0.0.1:8787", proxy.url))
        day = Day(agent, model, scratch / "work", environment)
        day.work()
        print(f"  {day.messages} messages, {len(model.turns)} turns")
    if day.failures:
        print((scratch / "toolmend.log").read_text()[-4000:])
    return day.failures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("agents", nargs="*", default=list(AGENTS))
    names = parser.parse_args().agents
    if missing := [name for name in names if name not in AGENTS or not shutil.which(name)]:
        parser.error(f"{missing[0]} is not one of the three agents, or is not on the PATH")
    failures = 0
    SCRATCH.mkdir(exist_ok=True)
    for name in names:
        print(AGENTS[name].title, flush=True)
        # Codex does not set its helpers up under the system's temporary folder.
        with tempfile.TemporaryDirectory(dir=SCRATCH, ignore_cleanup_errors=True) as scratch:
            failures += try_agent(AGENTS[name], Path(scratch))
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
