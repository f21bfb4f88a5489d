"""Answers three questions from the sample document, with the full cache and with a compressed one."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

DOCUMENT = Path(__file__).parent.parent / "examples/station-handbook.txt"
QUESTIONS = [
    "What is the supply boat called?",
    "In what year was the station opened?",
    "What is the name of the island?",
]
FULL = ["--method", "none"]
COMPRESSED = ["--ratio", "0.75"]

Result = dict[str, Any]
FIGURES: dict[str, Callable[[Result], float]] = {
    "Entries per head": lambda result: result["cache"]["entries_mean"],
    "Cache, MiB": lambda result: result["cache"]["bytes"] / 2**20,
    "Process resident, MiB": lambda result: result["resident_bytes"] / 2**20,
    "Reading, tokens/s": lambda result: result["timings"]["prompt_per_second"],
    "Answering, tokens/s": lambda result: result["timings"]["predicted_per_second"],
}


def ask(program: str, model: str, flags: list[str]) -> Result:
    print(f"Reading {DOCUMENT.name} with {' '.join(flags)}", file=sys.stderr)
    questions = [argument for question in QUESTIONS for argument in ("-q", question)]
    command = [program, "ask", "-m", model, "-f", str(DOCUMENT), "-n", "48", "--json", *questions, *flags]
    run = subprocess.run(command, stdout=subprocess.PIPE)
    if run.returncode:
        sys.exit(run.returncode)
    result: Result = json.loads(run.stdout)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("model")
    args = parser.parse_args()
    full, compressed = (ask(args.program, args.model, flags) for flags in (FULL, COMPRESSED))
    for whole, cut in zip(full["answers"], compressed["answers"], strict=True):
        print(f"\n{whole['question']}\n  full:       {whole['text'].strip()}\n  compressed: {cut['text'].strip()}")
    print(f"\n{full['cache']['tokens_seen']} tokens, Highway kernels for {compressed['kernels']}")
    print(f"{'':24}{'full':>8}{'compressed':>12}")
    for label, figure in FIGURES.items():
        print(f"{label:24}{figure(full):8.0f}{figure(compressed):12.0f}")


if __name__ == "__main__":
    main()
