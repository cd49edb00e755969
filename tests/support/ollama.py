"""Running the real Ollama, unchanged, with tiny models whose weights spell out one chosen reply.

A model gives the same reply until it is scripted again. A token is a byte of the prompt, so the default context holds
4096 bytes. Grammars really bind: a reply that does not fit one ends early or turns to noise.
"""

import json
import re
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.support.parrot import write_parrot
from tests.support.proxy import bare_environment, eventually, free_port, started

_TOOLS = """{{ if .Tools }}<|im_start|>system
<tools>{{ range .Tools }}
{{ json . }}{{ end }}
</tools><|im_end|>
{{ end }}"""
# Ollama takes the tag that its parser looks for from the text after `if .ToolCalls`.
_CALLS = """{{ if .ToolCalls }}<tool_call>
{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
{{ end }}</tool_call>{{ end }}"""
_THOUGHT = "{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}"
_NO_THOUGHT = "{{ if and $.IsThinkSet (not $.Think) }}<think>\n\n</think>\n\n{{ end }}"


def _template(head: str = "", before: str = "", after: str = "", tail: str = "") -> str:
    turn = f"<|im_start|>{{{{ .Role }}}}\n{before}{{{{ .Content }}}}{after}<|im_end|>\n"
    return f'TEMPLATE """{head}{{{{ range .Messages }}}}{turn}{{{{ end }}}}<|im_start|>assistant\n{tail}"""'


PLAIN = _template()
TOOLS = _template(_TOOLS, after=_CALLS)
THINKING = _template(_TOOLS, _THOUGHT, _CALLS, _NO_THOUGHT)
QWEN3_CODER = "RENDERER qwen3-coder\nPARSER qwen3-coder"
QWEN3_5 = "RENDERER qwen3.5\nPARSER qwen3.5"

# The form of Llama 3.1's prompt: a bare JSON call, and its result under the role `ipython`.
LLAMA = """TEMPLATE \"\"\"{{ if .Tools }}<|start_header_id|>system<|end_header_id|>

{{ range .Tools }}{{ json . }}{{ end }}<|eot_id|>{{ end }}{{ range .Messages }}<|start_header_id|>\
{{ if eq .Role "tool" }}ipython{{ else }}{{ .Role }}{{ end }}<|end_header_id|>

{{ if .ToolCalls }}{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "parameters": {{ .Function.Arguments }}}\
{{ end }}{{ else }}{{ .Content }}{{ end }}<|eot_id|>{{ end }}<|start_header_id|>assistant<|end_header_id|>

\"\"\""""

# Enough of Granite 4's prompt for its first turn.
GRANITE = (
    """TEMPLATE \"\"\"<|start_of_role|>system<|end_of_role|>You can call these tools:
<tools>{{ range .Tools }}
{{ json . }}{{ end }}
</tools>

Write each call as:
<tool_call>
{"name": <function-name>, "arguments": <args-json-object>}
</tool_call><|end_of_text|>
{{ range .Messages }}<|start_of_role|>{{ .Role }}<|end_of_role|>{{ .Content }}"""
    + _CALLS
    + """<|end_of_text|>
{{ end }}<|start_of_role|>assistant<|end_of_role|>\"\"\""""
)

_PROMPT = re.compile(r'msg="completion request" prompt=(".*")$', re.MULTILINE)


@dataclass
class RealOllama:
    program: str
    folder: Path
    url: str

    @property
    def environment(self):
        places = {"OLLAMA_MODELS": str(self.folder / "models"), "OLLAMA_HOST": self.url}
        return bare_environment(self.folder) | places | {"OLLAMA_NO_CLOUD": "1", "OLLAMA_DEBUG": "2"}  # 2 logs prompts

    def script(self, reply, modelfile=TOOLS, **options):
        """Make the model `m` give this reply. `modelfile` has the lines that choose its template and parser."""
        write_parrot(self.folder / "parrot.gguf", reply, **options)
        self.load(self.folder / "parrot.gguf", modelfile)

    def load(self, weights, modelfile):
        """Make the model `m` from a GGUF file."""
        lines = [f"FROM {weights}", modelfile, "PARAMETER repeat_penalty 1", "PARAMETER num_thread 1"]
        (self.folder / "Modelfile").write_text("\n".join(lines))
        self.unload()  # once `m` means other weights, the old ones can no longer be stopped
        command = [self.program, "create", "m"]
        subprocess.run(command, cwd=self.folder, env=self.environment, check=True, capture_output=True)

    def loaded(self):
        return httpx.get(f"{self.url}/api/ps", trust_env=False).json()["models"]

    def unload(self):
        for model in self.loaded():
            httpx.post(f"{self.url}/api/generate", json={"model": model["name"], "keep_alive": 0}, trust_env=False)
        eventually(lambda: not self.loaded(), 60)

    def loads(self):
        return (self.folder / "ollama.log").read_text(errors="replace").count("finished setting up")

    def loaded_size(self):
        [model] = self.loaded()
        return model["context_length"]

    def prompts(self):
        """Every prompt so far, as the runner got it."""
        log = (self.folder / "ollama.log").read_text(errors="replace")
        return [json.loads(quoted) for quoted in _PROMPT.findall(log)]


@contextmanager
def ollama_server(program, folder):
    port = free_port()
    ollama = RealOllama(program, folder, f"http://127.0.0.1:{port}")
    with (
        (folder / "ollama.log").open("w") as log,
        started([program, "serve"], port, env=ollama.environment, stdout=log, stderr=log) as process,
    ):
        try:
            yield ollama
        finally:
            process.terminate()  # so that it ends its runners
            process.wait(30)
