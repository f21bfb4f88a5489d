"""Times decoding from Python, whole and streamed, against the command. They take turns. Needs `make python`."""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
from pathlib import Path

PROMPT = "Once upon a time"
SCRIPT = """
import sys, time, kvsift
model, way, prompt, tokens = sys.argv[1:]
session = kvsift.Session(kvsift.Model(model))
session.read(prompt)
options = dict(max_tokens=int(tokens), temperature=0, ignore_eos=True)
start = time.perf_counter()
list(session.stream(**options)) if way == "stream" else session.generate(**options)
print(int(tokens) / (time.perf_counter() - start))
"""


def speed(program: str, model: str, way: str, tokens: int) -> float:
    """Each in a fresh process. Python's is by its own clock, around the whole call."""
    if way == "command":
        flags = ["-p", PROMPT, "-n", str(tokens), "--temp", "0", "--ignore-eos", "--json"]
        output = subprocess.check_output([program, "run", "-m", model, *flags], stderr=subprocess.DEVNULL)
        return float(json.loads(output)["timings"]["predicted_per_second"])
    command = [sys.executable, "-c", SCRIPT, str(Path(model).absolute()), way, PROMPT, str(tokens)]
    return float(subprocess.check_output(command, cwd=Path(program).parent / "site"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("model")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=96)
    args = parser.parse_args()
    speeds: dict[str, list[float]] = {"command": [], "generate": [], "stream": []}
    # Each follows the others equally often, since a process runs differently after another kind.
    for order in itertools.islice(itertools.cycle(itertools.permutations(speeds)), args.rounds):
        for way in order:
            speeds[way].append(speed(args.program, args.model, way, args.tokens))
    for way, measured in speeds.items():
        ratios = [ours / theirs for ours, theirs in zip(measured, speeds["command"], strict=True)]
        low, middle, high = statistics.quantiles(ratios)
        print(f"{way}: {statistics.median(measured):.1f} tokens/s, {middle:.3f}x (quartiles {low:.3f} and {high:.3f})")


if __name__ == "__main__":
    main()
