"""Plants one fact at each of several depths in a long document, and counts how often `kvsift ask` finds it.

Flags that this script does not know go to kvsift, for example: --method finch --budget 1024
"""

import argparse
import json
import random
import subprocess

from tools.demo import DOCUMENT

QUESTION = "What is the secret code of the lighthouse?"


def haystack(characters: int) -> list[str]:
    """The sample document's paragraphs, shuffled anew each time they run out."""
    source = [line for line in DOCUMENT.read_text().splitlines() if len(line) > 100]
    generator = random.Random(1)
    paragraphs: list[str] = []
    while sum(map(len, paragraphs)) < characters:
        paragraphs += generator.sample(source, len(source))
    while sum(map(len, paragraphs[:-1])) >= characters:
        paragraphs.pop()
    return paragraphs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("program")
    parser.add_argument("model")
    parser.add_argument("--characters", type=int, default=184_000, help="the default is about 40,000 tokens")
    parser.add_argument("--depths", type=int, default=20)
    args, flags = parser.parse_known_args()
    paragraphs = haystack(args.characters)
    found = 0
    for trial in range(args.depths):
        code = str(random.Random(trial).randrange(1000, 10000))
        depth = (trial + 0.5) / args.depths
        at = round(depth * len(paragraphs))
        text = "\n\n".join([*paragraphs[:at], f"The secret code of the lighthouse is {code}.", *paragraphs[at:]])
        command = [args.program, "ask", "-m", args.model, "-f", "-", "-q", QUESTION, "-n", "24", "--json", *flags]
        result = json.loads(subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout)
        answer, cache = result["answers"][0]["text"], result["cache"]
        found += code in answer
        print(
            f"depth {depth:5.1%}: {'found' if code in answer else 'missed'} {code}; {cache['tokens_seen']} tokens in "
            f"{result['timings']['prompt_ms'] / 1000:.1f} s, peak {cache['peak_bytes'] / 2**20:.1f} MiB; {answer!r}",
            flush=True,
        )
    print(f"found {found} of {args.depths}")


if __name__ == "__main__":
    main()
