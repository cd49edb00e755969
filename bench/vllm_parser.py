"""Runs one of vLLM's tool parsers on replies. bench.replies starts it with a Python that has vLLM installed.

It reads a JSON list of texts, and writes the calls and the content that the parser finds in each, with its CPU time.
"""

import json
import logging
import sys
import time
from contextlib import redirect_stdout
from types import SimpleNamespace


class Tokenizer:
    """On a whole reply the parsers work on text. They only ask whether their special token exists."""

    def get_vocab(self):
        return {"<|python_tag|>": 1}


def main():
    logging.disable()  # a parser logs a traceback for each reply that it cannot read
    with redirect_stdout(sys.stderr):
        from vllm.tool_parsers import ToolParserManager

        parser = ToolParserManager.get_tool_parser(sys.argv[1])(Tokenizer())
        texts = json.load(sys.stdin)
        start = time.process_time()
        found = [parser.extract_tool_calls(text, SimpleNamespace(tools=None)) for text in texts]
        seconds = time.process_time() - start
    calls = [[(call.function.name, call.function.arguments) for call in one.tool_calls] for one in found]
    readings = [(made, one.content or "") for made, one in zip(calls, found, strict=True)]
    json.dump({"found": readings, "seconds": seconds}, sys.stdout)


if __name__ == "__main__":
    main()
