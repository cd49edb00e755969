"""How each coding agent is set up and started, and the names of its tools. bench/agents.py drives them."""

import json
import re
import subprocess
from abc import ABC, abstractmethod
from pathlib import Path

MANUAL = Path(__file__).parents[1] / "docs" / "clients.md"


def recipe(heading):
    """The two blocks of code under a heading of the manual: toolmend's command, and the agent's settings."""
    section = MANUAL.read_text("utf-8").partition(f"# {heading}\n")[2]
    return re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:2]


class Agent(ABC):
    """A tool's method returns a call: its name and arguments."""

    title: str
    note = "was left out here"
    """What the model reads in the place of an image."""

    @abstractmethod
    def set_up(self, home, recipe):
        """Follows the recipe, and returns the variables that the agent needs."""

    @abstractmethod
    def command(self, message, *, first): ...

    @abstractmethod
    def read(self, path): ...

    @abstractmethod
    def write(self, path, text): ...

    @abstractmethod
    def edit(self, path, old, new): ...

    def look(self, folder):
        return [self.read(folder / "picture.png"), self.read(folder / "paper.pdf")]

    def compact(self, output, environment):
        """As its user would, after a turn that ended in an overflow."""
        raise AssertionError(f"{self.title} should have compacted by itself:\n{output[-1500:]}")


class ClaudeCode(Agent):
    title = "Claude Code"

    def set_up(self, home, recipe):
        return dict(re.findall(r"export (\w+)=(\S+)", recipe)) | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}

    def command(self, message, *, first):
        return ["claude", "-p", message, "--permission-mode", "acceptEdits", *([] if first else ["--continue"])]

    def read(self, path):
        return "Read", {"file_path": str(path)}

    def write(self, path, text):
        return "Write", {"file_path": str(path), "content": text}

    def edit(self, path, old, new):
        return "Edit", {"file_path": str(path), "old_string": old, "new_string": new}


class Codex(Agent):
    title = "Codex CLI"

    def set_up(self, home, recipe):
        (home / ".codex").mkdir()
        quiet = 'sandbox_mode = "workspace-write"\ncheck_for_update_on_startup = false\nanalytics.enabled = false\n'
        (home / ".codex" / "config.toml").write_text(quiet + "features.plugins = false\n" + recipe)
        return {}

    def command(self, message, *, first):
        return ["codex", "exec", *([] if first else ["resume", "--last"]), message]

    def read(self, path):
        return "exec_command", {"cmd": f"cat {path.name}"}

    def write(self, path, text):
        return self._patch(f"*** Add File: {path.name}\n+{text}")

    def edit(self, path, old, new):
        return self._patch(f"*** Update File: {path.name}\n@@\n-{old}\n+{new}\n")

    def _patch(self, change):
        return "apply_patch", {"input": f"*** Begin Patch\n{change}*** End Patch\n"}

    def look(self, folder):
        return [("view_image", {"path": str(folder / "picture.png")})]

    def compact(self, output, environment):
        """`codex exec` has no /compact, so this sends what its terminal interface would."""
        thread = {"threadId": re.search(r"session id: (\S+)", output)[1]}
        steps = [
            ("initialize", {"clientInfo": {"name": "bench", "version": "1"}}, '"id":0'),
            ("thread/resume", thread, '"id":1'),
            ("thread/compact/start", thread, "turn/completed"),
        ]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(["timeout", "120", "codex", "app-server"], env=environment, text=True, **pipes) as server:
            for number, (method, params, done) in enumerate(steps):
                print(json.dumps({"id": number, "method": method, "params": params}), file=server.stdin, flush=True)
                next(line for line in server.stdout if done in line)
            server.stdin.close()


class Opencode(Agent):
    title = "opencode"
    note = "Cannot read image"  # its own, for a model that is not declared to take images

    def set_up(self, home, recipe):
        (home / ".config" / "opencode").mkdir(parents=True)
        (home / ".config" / "opencode" / "opencode.json").write_text(recipe)
        switches = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SHARE")
        return {f"OPENCODE_DISABLE_{switch}": "true" for switch in switches} | {"npm_config_offline": "true"}

    def command(self, message, *, first):
        return ["opencode", "run", *([] if first else ["--continue"]), message]

    def read(self, path):
        return "read", {"filePath": str(path)}

    def write(self, path, text):
        return "write", {"filePath": str(path), "content": text}

    def edit(self, path, old, new):
        return "edit", {"filePath": str(path), "oldString": old, "newString": new}


AGENTS = {"claude": ClaudeCode(), "codex": Codex(), "opencode": Opencode()}
