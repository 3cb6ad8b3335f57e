#!/usr/bin/env python3
"""Hold the gpt2 or llama example to PyTorch with transformers.

    examples/check_with_pytorch.py build/examples/gpt2/gpt2 MODEL-FOLDER TEXT-FILE

Compares token ids, the logits after a prompt, greedy generation and the losses of AdamW steps, with
a save and a resume half way. Then transformers loads the saved weights. Needs torch and
transformers. TENON_BACKEND chooses the device; falling back to the reference is an error.
"""

import argparse
import re
import sys
import tempfile
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from checking import Verdict, run_example

LOSS_BOUND = 1e-3
LOGIT_BOUND = 2e-3
LEARNING_RATE = 5e-5
WEIGHT_DECAY = 0.01
CLIP_NORM = 1.0
WARMUP = 4
GENERATED = 12
PROMPT = (
    "A mortise and tenon joint connects two pieces of wood. Woodworkers around the world have used"
    " it for more than 7,000 years, mainly where the pieces meet at right angles, because it is"
)

# The inputs of one sequence, and the token that follows each of them.
Sequence = tuple[list[int], list[int]]


def load_model(folder: Path) -> Any:
    model, found = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    if found["missing_keys"]:
        sys.exit(f"transformers misses {found['missing_keys']} in {folder}")
    return model.eval()  # no dropout


def load_tokenizer(folder: Path) -> Any:
    """Takes tokenizer.json as it is: in transformers 5, AutoTokenizer drops SmolLM's digit step."""
    if (folder / "tokenizer.json").exists():
        return transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    return transformers.AutoTokenizer.from_pretrained(folder)


def tokenize(tokenizer: Any, text: str, config: Any) -> list[list[int]]:
    """The documents: for GPT-2 the file, and otherwise each paragraph."""
    paragraphs = [part for part in re.split(r"(?:\r?\n[ \t]*)+\r?\n", f"\n\n{text}\n\n") if part]
    ends = np.atleast_1d(config.eos_token_id).tolist()[:1]
    parts = [text] if config.model_type == "gpt2" else paragraphs
    return [tokenizer(part)["input_ids"] + ends for part in parts]


def window_batches(ids: list[int], rows: int, length: int) -> Iterator[list[Sequence]]:
    starts = cycle(range(0, len(ids) - length, length))
    while True:
        yield [
            (ids[at : at + length], ids[at + 1 : at + length + 1]) for at in islice(starts, rows)
        ]


def packed_batches(documents: list[list[int]], rows: int, length: int) -> Iterator[list[Sequence]]:
    batches: list[list[Sequence]] = []
    room = 0
    for document in documents:
        for at in range(0, len(document), length):
            piece = document[at : at + length]
            if len(piece) > room:
                batches.append([])
                room = rows * length
            batches[-1].append((piece[:-1], piece[1:]))
            room -= len(piece)
    return cycle(batches)


def train_peer(
    model: Any, batches: Iterator[list[Sequence]], steps: int, accumulate: int
) -> list[float]:
    """Takes each sequence alone, so that it checks the packing too."""
    groups = [
        {"params": [p for p in model.parameters() if p.ndim >= 2], "weight_decay": WEIGHT_DECAY},
        {"params": [p for p in model.parameters() if p.ndim < 2], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: min((n + 1) / WARMUP, 1))
    losses = []
    for _ in range(steps):
        sequences = [item for batch in islice(batches, accumulate) for item in batch if item[0]]
        count = sum(len(targets) for _, targets in sequences)
        losses.append(0.0)
        for inputs, targets in sequences:
            logits = model(torch.tensor([inputs])).logits[0]
            loss = torch.nn.functional.cross_entropy(logits, torch.tensor(targets), reduction="sum")
            (loss / count).backward()
            losses[-1] += loss.item() / count
        torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return losses


def train_example(arguments: argparse.Namespace, saved: Path) -> list[float]:
    settings = {
        "batch": arguments.batch,
        "length": arguments.length,
        "accumulate": arguments.accumulate,
        "learning-rate": LEARNING_RATE,
        "weight-decay": WEIGHT_DECAY,
        "clip": CLIP_NORM,
        "warmup": WARMUP,
        "log-every": 1,
    }
    first = ["--in-order", *(f"--{key}={value}" for key, value in settings.items())]
    shared = ["--generate=0", "--save", saved, arguments.text]
    half = arguments.steps // 2
    log = run_example(
        arguments.example, "--model", arguments.model, "--steps", half, *first, *shared
    )
    log += run_example(
        arguments.example, "--resume", saved, "--steps", arguments.steps - half, *shared
    )
    return [float(loss) for loss in re.findall(r"^step .* loss (\S+)", log, re.MULTILINE)]


@torch.no_grad()
def peer_logits(model: Any, ids: list[int]) -> Any:
    return model(torch.tensor([ids])).logits[0, -1].numpy()


def peer_greedy_tokens(model: Any, ids: list[int], **settings: Any) -> list[int]:
    """What follows `ids`, without the token that ends it."""
    given = torch.tensor([ids])
    whole = model.generate(
        given, attention_mask=torch.ones_like(given), **{"do_sample": False, **settings}
    )
    ends = np.atleast_1d(model.generation_config.eos_token_id).tolist()
    return [token for token in whole[0, len(ids) :].tolist() if token not in ends]


def compare_generation(
    verdict: Verdict, example: Path, folder: Path, model: Any, tokenizer: Any
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "logits.npy"
        text = run_example(
            example,
            "--model",
            folder,
            "--prompt",
            PROMPT,
            "--logits",
            path,
            "--temperature=0",
            f"--generate={GENERATED}",
        )
        ids = tokenizer(PROMPT)["input_ids"]
        verdict.check_close(np.load(path), peer_logits(model, ids), LOGIT_BOUND, "the logits")
    added = peer_greedy_tokens(model, ids, max_new_tokens=GENERATED)
    ending = tokenizer.decode(added, clean_up_tokenization_spaces=False)
    verdict.check(f"{PROMPT}{ending}\n" in text, f"greedy generation gives {ending!r}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("example", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--length", type=int, default=64)
    parser.add_argument("--accumulate", type=int, default=1)
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    verdict = Verdict()
    model = load_model(arguments.model)
    tokenizer = load_tokenizer(arguments.model)

    documents = tokenize(tokenizer, arguments.text.read_bytes().decode("utf-8-sig"), model.config)
    printed = run_example(
        arguments.example, "--model", arguments.model, "--print-tokens", arguments.text
    )
    ours = [[int(word) for word in line.split()] for line in printed.splitlines()]
    verdict.check(ours == documents, f"the {sum(map(len, documents))} token ids are the same")
    compare_generation(verdict, arguments.example, arguments.model, model, tokenizer)

    if model.config.model_type == "gpt2":
        batches = window_batches(documents[0], arguments.batch, arguments.length)
    else:
        batches = packed_batches(documents, arguments.batch, arguments.length)
    with tempfile.TemporaryDirectory() as scratch:
        losses = train_example(arguments, Path(scratch))
        expected = train_peer(model, batches, arguments.steps, arguments.accumulate)
        for step, (loss, peer) in enumerate(zip(losses, expected, strict=True), 1):
            print(f"     step {step:2}: Tenon {loss:.6f}, PyTorch {peer:.6f}")
        verdict.check_close(losses, expected, LOSS_BOUND, "the losses")
        print("with the weights that Tenon saved, loaded by transformers:")
        compare_generation(
            verdict, arguments.example, Path(scratch), load_model(Path(scratch)), tokenizer
        )
    print(f"{verdict.passed} passed, {verdict.failed} failed")
    return 1 if verdict.failed else 0


if __name__ == "__main__":
    sys.exit(main())
