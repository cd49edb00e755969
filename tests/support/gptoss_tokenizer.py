"""Writes gpt-oss's tokenizer into a folder, from the vocabulary inside vLLM's dependency `oss-harmony`. No download.

python gptoss_tokenizer.py FOLDER
"""

import base64
import sys
from pathlib import Path

from openai_harmony import load_harmony_encoding
from transformers import PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import TikTokenConverter

ORDINARY, ALL = 199998, 200019
UPPER, LOWER, SUFFIX = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
WORDS = [rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}{a}{LOWER}{b}{SUFFIX}" for a, b in ("*+", "+*")]
PATTERN = "|".join([*WORDS, r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+[\r\n/]*", r"\s*[\r\n]+", r"\s+(?!\S)", r"\s+"])

folder, harmony = Path(sys.argv[1]), load_harmony_encoding("HarmonyGptOss")
folder.mkdir(exist_ok=True)
ranks = (f"{base64.b64encode(bytes(harmony._inner.decode_bytes([n]))).decode()} {n}" for n in range(ORDINARY))
(folder / "ranks").write_text("\n".join(ranks))
tokenizer = TikTokenConverter(str(folder / "ranks"), pattern=PATTERN, extra_special_tokens=[]).converted()
tokenizer.add_special_tokens([harmony.decode([n]) for n in range(ORDINARY, ALL)])
PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|return|>").save_pretrained(folder)
sample = "<|start|>assistant<|channel|>final<|message|>It's 12345 °C.<|call|>"
assert tokenizer.encode(sample).ids == harmony.encode(sample, allowed_special="all")
