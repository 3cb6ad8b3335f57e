#!/usr/bin/env python3
"""Tokens per second of greedy generation in f32: the Llama example beside transformers.

Neither side counts the prompt or, for Tenon, the first compilation.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPT = "The history of mathematics is a long story. It begins"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hugging Face folder of a Llama-shaped model")
    example = Path(__file__).resolve().parent.parent / "build/examples/llama/llama"
    parser.add_argument("--llama", default=example, help="the example program")
    parser.add_argument("--backend", default="cpu", choices=["cpu", "cuda", "vulkan"])
    parser.add_argument("--tokens", type=int, default=128)
    arguments = parser.parse_args()

    options = ["--prompt", PROMPT, "--generate", str(arguments.tokens), "--temperature", "0"]
    done = subprocess.run(
        [arguments.llama, "--model", arguments.model, *options],
        env=os.environ | {"TENON_BACKEND": arguments.backend},
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )
    summary = re.search(r"generated (\d+) tokens at ([\d.]+) tokens/s", done.stdout)
    if done.returncode != 0 or not summary or int(summary[1]) == 0:
        print("the example generated nothing", file=sys.stderr)
        return 1
    count = int(summary[1])

    device = "cpu" if arguments.backend == "cpu" else "cuda"
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).to(device)
    prompt = tokenizer(PROMPT, return_tensors="pt").to(device)

    def generate(tokens: int) -> tuple[float, list[int]]:
        start = time.perf_counter()
        ids = model.generate(**prompt, max_new_tokens=tokens, do_sample=False)[0].tolist()
        return time.perf_counter() - start, ids

    generate(2)
    prompt_seconds, first_ids = generate(1)
    seconds, ids = generate(count + 1)
    rate = (len(ids) - len(first_ids)) / (seconds - prompt_seconds)
    same = tokenizer.decode(ids[len(first_ids) - 1 :][:count]) in done.stdout
    print(f"tenon {summary[2]} tokens/s, transformers {rate:.0f} tokens/s, over {count} tokens")
    print("the texts are the same" if same else "the texts differ")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
