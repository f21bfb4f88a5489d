"""Asks llama.cpp and kvsift about one long text, and sets their answers, memory and speed side by side."""

import argparse
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from tools.engines import Engine, Reply, complete
from tools.prompts import HANDBOOK, NOVEL, Prompts

QUESTIONS = [
    "What is the supply boat called?",
    "In what year was the station opened?",
    "Summarise the station's handbook in three sentences.",
]
ANSWER_TOKENS = 96
DIVISOR = 16


@dataclass(frozen=True)
class Run:
    mebibytes: float
    prefill: float  # Tokens a second.
    replies: list[Reply]

    @property
    def decode(self) -> float:
        seconds = sum(reply.decode_seconds for reply in self.replies)
        return sum(reply.tokens - 1 for reply in self.replies) / seconds if seconds else float("nan")


def run(name: str, engine: Engine, prompts: Prompts) -> Run:
    print(f"{name} is prefilling {len(prompts.text):,} tokens.", file=sys.stderr)
    # /tmp may be memory.
    with TemporaryDirectory(dir="build") as folder, engine.start(Path(folder)) as server:
        began = time.perf_counter()
        prefill = len(prompts.text) / (complete(server, prompts.text, 1).first_token - began)
        replies = [complete(server, prompts.text + question, ANSWER_TOKENS) for question in prompts.questions]
        return Run(server.kill_for_peak() / 2**20, prefill, replies)


def report(runs: dict[str, Run]) -> str:
    lines = []
    for number, question in enumerate(QUESTIONS):
        names_by_answer: dict[str, list[str]] = {}
        for name, one in runs.items():
            names_by_answer.setdefault(one.replies[number].text.strip(), []).append(name)
        lines += ["", question, *(f"  [{'; '.join(names)}]\n  {text}" for text, names in names_by_answer.items())]
    stock = next(iter(runs.values()))
    lines += ["", f"{'':20}{'Peak memory':>14}{'Prefill, tokens/s':>20}{'Decode, tokens/s':>20}"]
    for name, one in runs.items():
        speeds = [(one.prefill, stock.prefill), (one.decode, stock.decode)]
        cells = [f"{ours:.1f} ({ours / theirs:.2f}x)" for ours, theirs in speeds]
        lines.append(f"{name:20}{one.mebibytes:10,.0f} MiB{cells[0]:>20}{cells[1]:>20}")
    lines += ["", "llama.cpp has flash attention, its default; `make headline` also times it without."]
    return "\n".join([*lines, "It rounds differently from kvsift, so a long answer can be worded differently."])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("llama_server")
    parser.add_argument("model", type=Path)
    parser.add_argument("--tokens", type=int, default=16000, help="of text: the end of a novel, and then a handbook")
    args = parser.parse_args()
    prompts = Prompts.of(args.program, args.model, [NOVEL, HANDBOOK], args.tokens, QUESTIONS)
    context = prompts.longest + ANSWER_TOKENS
    limit = ["--kv-memory", prompts.full_bytes // DIVISOR]
    engines = {
        "llama.cpp": Engine.of("stock", args.llama_server, args.model, context, ["-fa", "on"]),
        "kvsift, in memory": Engine.of("kvsift", args.program, args.model, context, []),
        f"kvsift, 1/{DIVISOR}": Engine.of("kvsift", args.program, args.model, context, limit),
    }
    print(report({name: run(name, engine, prompts) for name, engine in engines.items()}))


if __name__ == "__main__":
    main()
