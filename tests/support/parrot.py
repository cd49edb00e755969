"""Write a tiny GGUF model that gives one fixed reply, whatever it is asked.

    pip install numpy gguf
    python parrot.py parrot.gguf 'Hello <tool_call>{"name": "f"}</tool_call>'

llama-server refuses a custom grammar while its tool parser is on, so a reply meant for
that parser has to come from the weights. Each piece of the reply is a token of its own,
and the output matrix sends every piece to the next one. Use it at temperature 0.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import gguf
import numpy as np

START, END = "<|im_start|>", "<|im_end|>"


def byte_alphabet() -> list[str]:
    """The character that stands for each byte in a byte-level BPE vocabulary."""
    spare = iter(range(256, 512))
    return [chr(byte if chr(byte).isprintable() and byte != 32 else next(spare)) for byte in range(256)]


def cut(text: str, done: tuple[str, ...] = ()) -> tuple[str, ...] | None:
    """Cut `text` into short pieces that all differ, since a vocabulary has no duplicates."""
    if not text:
        return done
    for size in range(2, len(text) + 1):
        piece = text[:size]
        if piece not in done and (pieces := cut(text[size:], (*done, piece))):
            return pieces
    return None


def write_parrot(
    target: Path,
    reply: str,
    control: Sequence[str] = (),
    *,
    repeats_last: bool = False,
    loops: bool = False,
    length: int = 8192,
) -> int:
    """Write the model and return the reply's length in tokens. `control` adds special tokens."""
    pieces = cut(reply)
    if not pieces:
        raise SystemExit("the reply is too short or too repetitive")
    alphabet = byte_alphabet()
    special = [START, END, *control]
    script = ["".join(alphabet[byte] for byte in piece.encode()) for piece in pieces]
    tokens = [*alphabet, *special, *script]
    width = -(-len(tokens) // 64) * 64
    chain = [tokens.index(token) for token in [*script, END]]

    scores = np.zeros((len(tokens), width), np.float32)  # scores[next token, last token]
    scores[chain[-1], :] = 0.5  # stop when a grammar refuses the next piece
    scores[chain[0], : len(alphabet) + len(special)] = 1
    for last, following in pairwise(chain):
        scores[following, last] = 1
    if repeats_last:
        scores[chain[-2], chain[-2]] = 2
    if loops:
        scores[chain[0], chain[-2]] = 2

    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(1)
    writer.add_context_length(length)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_head_count(width // 64)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens])
    writer.add_token_merges([f"{alphabet[0]} {alphabet[1]}"])  # the list may not be empty
    writer.add_bos_token_id(tokens.index(START))
    writer.add_eos_token_id(tokens.index(END))
    writer.add_add_bos_token(False)
    writer.add_tensor("token_embd.weight", np.eye(len(tokens), width, dtype=np.float32))
    writer.add_tensor("output.weight", scores)
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros((width, width), np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return len(pieces)


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a GGUF model with one fixed reply.")
    parser.add_argument("target", type=Path, help="the .gguf file to write")
    parser.add_argument("reply")
    parser.add_argument("--control", action="append", default=[], help="add a special token")
    arguments = parser.parse_args()
    write_parrot(arguments.target, arguments.reply, arguments.control)


if __name__ == "__main__":
    main()
