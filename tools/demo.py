"""Answers three questions from the sample document, with the full cache and in a sixteenth of its memory."""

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
SHARE = 16

Result = dict[str, Any]
FIGURES: dict[str, Callable[[Result], float]] = {
    "Cache at its peak, MiB": lambda result: result["cache"]["peak_bytes"] / 2**20,
    "On disk, MiB": lambda result: result["cache"]["disk_bytes"] / 2**20,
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
    full = ask(args.program, args.model, ["--method", "none"])
    exact = ask(args.program, args.model, ["--kv-memory", str(full["cache"]["full_bytes"] // SHARE)])
    for whole, small in zip(full["answers"], exact["answers"], strict=True):
        print(f"\n{whole['question']}\n  full:  {whole['text'].strip()}\n  exact: {small['text'].strip()}")
    print(f"\n{full['cache']['tokens_seen']} tokens, Highway kernels for {exact['kernels']}")
    print(f"{'':24}{'full':>8}{'exact':>8}")
    for label, figure in FIGURES.items():
        print(f"{label:24}{figure(full):8.0f}{figure(exact):8.0f}")


if __name__ == "__main__":
    main()
