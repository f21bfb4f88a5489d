"""Records each kind of cache that a released kvsift saves, and its answer from it. Run it once, with that program:

PYTHONPATH=. python tests/released/record_caches.py RELEASE/build/kvsift tests/released/0.2.0
"""

import json
import sys
from pathlib import Path

from record import BABBLER, QUESTION, TEXT, WORDS, run

from tools.server_process import ServerProcess

LINE = " ".join(TEXT.split())
DOCUMENTS = {"exact": [], "spilled": ["--kv-memory", "200KiB"], "evicted": ["--budget", "100"]}
CONVERSATIONS = {"conversation": [], "endless": ["--budget", "100"]}
MESSAGES = [{"role": "user", "content": LINE}]
GRAMMAR = WORDS[-1]


def answer(program, path):
    if path.stem in CONVERSATIONS:
        return run(program, "chat", "-m", BABBLER, *WORDS, input=f"/load {path}\n{QUESTION}\n/stats\n")
    return run(program, "ask", "-m", BABBLER, "--cache", path, "-q", QUESTION, *WORDS)


def record(program, folder):
    for name, size in DOCUMENTS.items():
        run(program, "compress", "-m", BABBLER, "-f", "-", *size, "-o", folder / f"{name}.kvs", input=TEXT, check=True)
    for name, size in CONVERSATIONS.items():
        run(program, "chat", "-m", BABBLER, *WORDS, *size, input=f"{LINE}\n/save {folder / name}.kvs\n", check=True)
    with ServerProcess(
        [program, "serve", "-m", BABBLER, "--port", 0, "-t", 1, "--cache-dir", folder / "store"]
    ) as server:
        server.chat(MESSAGES, grammar=GRAMMAR)
        server.stop()
    answers = {str(path.relative_to(folder)): answer(program, path).stdout for path in sorted(folder.rglob("*.kvs"))}
    (folder / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")


if __name__ == "__main__":
    released, samples = (Path(argument).resolve() for argument in sys.argv[1:])
    samples.mkdir()
    record(released, samples)
