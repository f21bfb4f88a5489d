"""Times reading a document with `kvsift compress`, and loading what that wrote with `kvsift ask --cache`.

Flags that this script does not know go to `compress`, for example: --method kvzip --ratio 0.75
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from tools.planted_fact import haystack

LOADS = 5


def run(*command: object, text: str = "") -> Any:
    arguments = [*map(str, command), "--json"]
    return json.loads(subprocess.run(arguments, input=text, capture_output=True, text=True, check=True).stdout)


def forget(path: Path) -> None:
    """Makes the system read the file from its disk again."""
    with path.open() as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("program")
    parser.add_argument("model")
    parser.add_argument("--characters", type=int, default=31_700, help="the default is about 7,000 tokens")
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "document.kvs"
        text = "\n\n".join(haystack(args.characters))
        saved = run(args.program, "compress", "-m", args.model, "-f", "-", "-o", path, *flags, text=text)
        reading = saved["timings"]["prompt_ms"]
        print(f"read {saved['cache']['tokens_seen']} tokens in {reading:.0f} ms; {saved['file_bytes'] / 2**20:.1f} MiB")
        for source in ("memory", "disk"):
            times = []
            for _ in range(LOADS):
                if source == "disk":
                    forget(path)
                answer = run(args.program, "ask", "-m", args.model, "--cache", path, "-q", "Who cooks?", "-n", 1)
                times.append(answer["timings"]["load_ms"])
            median = statistics.median(times)
            spread = f"{min(times):.0f} to {max(times):.0f}"
            print(f"loaded from {source} in {median:.0f} ms ({spread}): {reading / median:.0f}x faster")


if __name__ == "__main__":
    main()
