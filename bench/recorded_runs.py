"""Raw replies that open models wrote in other people's evaluation runs, read from clones of their repositories.

None of that data is in this project. The questions and answers are those of the Berkeley Function Calling Leaderboard
(Patil and others, Apache-2.0), as the same repositories hold them.
"""

import json
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from bench import berkeley
from tests.support.llamacpp import MODELS

CLONES = MODELS.parent / "replies"
LEADERBOARD = "berkeley-function-call-leaderboard"


@dataclass(frozen=True)
class Repository:
    name: str
    commit: str
    licence: str

    @property
    def folder(self) -> Path:
        return CLONES / self.name.replace("/", "+")

    def git(self, *arguments: str) -> str:
        if not self.folder.exists():
            subprocess.run(["git", "clone", "--bare", f"https://github.com/{self.name}", self.folder], check=True)
        return subprocess.check_output(["git", "-C", self.folder, *arguments], text=True)

    def files(self, folder: str) -> list[str]:
        return self.git("ls-tree", "-r", "-z", "--name-only", self.commit, "--", folder).split("\0")[:-1]

    def has(self, path: str) -> bool:
        """A partial clone lists large files that it does not hold."""
        command = ["git", "-C", self.folder, "cat-file", "-e", f"{self.commit}:{path}"]
        return subprocess.run(command, capture_output=True).returncode == 0

    def read(self, path: str) -> str:
        return self.git("show", f"{self.commit}:{path}")

    def lines(self, path: str) -> list[dict]:
        return [json.loads(line) for line in self.read(path).split("\n") if line.strip()]


WU = Repository("aaronwu901225main/gorilla", "ef6d9b0", "Apache-2.0")
GANGAL = Repository("vgangal101/gorilla_bfcl", "989b9d1", "Apache-2.0")
JI = Repository("jibf/agent_hard_benchmark", "face722", "Apache-2.0")
REPAIR_BENCH = Repository("cameronqj/toolcall-repair-bench", "a045c56", "CC-BY-4.0")
REPOSITORIES = (WU, GANGAL, JI, REPAIR_BENCH)
RESULTS = {
    WU: f"{LEADERBOARD}/BFCL_ENG_Response&Score/eng_result",
    GANGAL: f"{LEADERBOARD}/results",
    JI: f"gorilla/{LEADERBOARD}/result",
}
QUESTIONS = {"v3": (JI, f"gorilla/{LEADERBOARD}/bfcl_eval/data"), "v4": (GANGAL, f"{LEADERBOARD}/bfcl_eval/data")}
# The Java and JavaScript groups declare every parameter as a string, and are left out.
GROUP = re.compile(
    r"BFCL_(v[34])_((?:live_)?(?:simple(?:_python)?|parallel|multiple|parallel_multiple|irrelevance)|multi_turn_base)_result"
)
TOOLS_OF_CLASS = {
    "GorillaFileSystem": "gorilla_file_system",
    "MathAPI": "math_api",
    "MessageAPI": "message_api",
    "TwitterAPI": "posting_api",
    "TicketAPI": "ticket_api",
    "TradingBot": "trading_bot",
    "TravelAPI": "travel_booking",
    "VehicleControlAPI": "vehicle_control",
}


@dataclass(frozen=True)
class Reply:
    raw: str
    tools: dict[str, dict]
    expected: list[dict] | None
    """A name and a schema for each right call. None where that is not known, as in conversations of several turns."""
    messages: list[dict] | None = None
    """The question's first turn."""


def leaderboard_replies(repository: Repository, run: str) -> Iterator[Reply]:
    for path in repository.files(f"{RESULTS[repository]}/{run}"):
        group = GROUP.search(path)
        if group and not repository.has(path):
            print(f"  Left out, since the clone lacks it: {path.rpartition('/')[2]}")
        elif group:
            known = questions(*group.groups())
            for row in repository.lines(path):
                if row["id"] in known:
                    yield from (Reply(raw, *known[row["id"]]) for raw in texts_in(row["result"]))


def texts_in(result: object) -> Iterator[str]:
    """A conversation has a list of replies for each turn. Calls that an engine has parsed are no raw text."""
    if isinstance(result, list):
        for part in result:
            yield from texts_in(part)
    elif isinstance(result, str) and not result.startswith("Error during inference"):
        yield result


@cache
def questions(version: str, group: str) -> dict[str, tuple]:
    repository, folder = QUESTIONS[version]
    name = f"BFCL_{version}_{group}.json"
    rows = repository.lines(f"{folder}/{name}")
    if group == "multi_turn_base":
        docs = {
            key: repository.lines(f"{folder}/multi_turn_func_doc/{doc}.json") for key, doc in TOOLS_OF_CLASS.items()
        }
        return {row["id"]: (tools_of([f for key in row["involved_classes"] for f in docs[key]]), None) for row in rows}
    answers = [] if "irrelevance" in group else repository.lines(f"{folder}/possible_answer/{name}")
    truth = {answer["id"]: list(map(berkeley.expected_call, answer["ground_truth"])) for answer in answers}
    return {
        row["id"]: (tools_of(row["function"]), truth.get(row["id"]) if truth else [], row["question"][0])
        for row in rows
    }


def tools_of(functions: list[dict]) -> dict[str, dict]:
    return {function["name"]: function["parameters"] for function in berkeley.with_json_types(functions)}


def improvised_replies() -> Iterator[Reply]:
    """These models were asked for JSON, and chose its keys themselves."""
    for path in REPAIR_BENCH.files("captures/raw"):
        about = json.loads(REPAIR_BENCH.read(path)) if path.endswith(".json") else {}
        if "raw_path" in about and "request_tools" in about:
            tools = {tool["name"]: tool["parameters"] for tool in about["request_tools"]}
            yield Reply(REPAIR_BENCH.read(about["raw_path"]), tools, None)
