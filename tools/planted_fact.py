"""Plants one fact at each of several depths in a long document, and counts how often `kvsift ask` finds it.

Flags that this script does not know go to kvsift, for example: --method finch --budget 1024
"""

import argparse
import json
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

from tools.prompts import HANDBOOK

QUESTION = "What is the secret password of the lighthouse?"
LEAD = "The secret password of the lighthouse is"
# None of these is in the sample document.
PASSWORDS = ["marigold", "violin", "tiger", "cinnamon", "pyramid", "velvet", "walnut", "dragon", "emerald", "trumpet"]


def haystack(characters: int) -> list[str]:
    """The sample document's paragraphs, shuffled anew each time they run out."""
    source = [line for line in HANDBOOK.read_text().splitlines() if len(line) > 100]
    generator = random.Random(1)
    paragraphs: list[str] = []
    while sum(map(len, paragraphs)) < characters:
        paragraphs += generator.sample(source, len(source))
    while sum(map(len, paragraphs[:-1])) >= characters:
        paragraphs.pop()
    return paragraphs


def trial(command: list[str], paragraphs: list[str], depth: float, password: str) -> bool:
    at = round(depth * len(paragraphs))
    text = "\n\n".join([*paragraphs[:at], f"{LEAD} {password}.", *paragraphs[at:]])
    result = json.loads(subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout)
    answer, cache = result["answers"][0]["text"], result["cache"]
    found = password in answer.lower()
    print(
        f"depth {depth:5.1%}: {'found' if found else 'missed'} {password}; {cache['tokens_seen']} tokens in "
        f"{result['timings']['prompt_ms'] / 1000:.1f} s, peak {cache['peak_bytes'] / 2**20:.1f} MiB; {answer!r}",
        flush=True,
    )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("program")
    parser.add_argument("model")
    parser.add_argument("--characters", type=int, default=184_000, help="the default is about 40,000 tokens")
    parser.add_argument("--depths", type=int, default=20)
    parser.add_argument("--jobs", type=int, default=1, help="trials to run at once")
    args, flags = parser.parse_known_args()
    paragraphs = haystack(args.characters)
    command = [args.program, "ask", "-m", args.model, "-f", "-", "-q", QUESTION, "--answer-prefix", LEAD, "-n", "12"]
    command += ["--json", *flags]

    def run(index: int) -> bool:
        return trial(command, paragraphs, (index + 0.5) / args.depths, PASSWORDS[index % len(PASSWORDS)])

    with ThreadPoolExecutor(args.jobs) as pool:
        print(f"found {sum(pool.map(run, range(args.depths)))} of {args.depths}")


if __name__ == "__main__":
    main()
