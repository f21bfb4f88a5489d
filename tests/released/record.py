"""Records what a released kvsift does, for test_released.py. Run it once, with that release's program and package:

PYTHONPATH=RELEASE/build/site:. python tests/released/record.py RELEASE/build/kvsift tests/released/0.1.0
"""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
BABBLER = ROOT / "build/models/babbler.gguf"
TEXT = (ROOT / "examples/station-handbook.txt").read_text()[:600]
WORDS = ["-n", "8", "--temp", "0", "--grammar", "root ::= [a-z ] root"]
QUESTION = "Who cooks?"
EVAL = ["--task", "passkey", "--length", "300", "--samples", "2", "-n", "4", "--no-baselines", "--method", "knorm"]


def run(program, *arguments, **options):
    environment = os.environ | {"LLAMA_ARG_THREADS": "1"}
    command = [str(part) for part in (program, *arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT / "tests", env=environment, **options)


def record_files(program, folder):
    import kvsift

    def output(*arguments, **options):
        return run(program, *arguments, check=True, **options).stdout

    size = ["--ratio", "0.75", "-ctv", "q8_0"]
    output("compress", "-m", BABBLER, "-f", "-", "-sys", "Be brief.", *size, "-o", folder / "document.kvs", input=TEXT)
    output(
        "chat", "-m", BABBLER, *WORDS, *size, input=f"{' '.join(TEXT.split())}\n/save {folder / 'conversation.kvs'}\n"
    )
    session = kvsift.Session(kvsift.Model(BABBLER, threads=1), kvsift.SnapKVPress(compression_ratio=0.5))
    session.read(TEXT)
    session.save(folder / "session.kvs")
    output(
        "calibrate",
        "-m",
        BABBLER,
        "-f",
        ROOT / "examples/station-handbook.txt",
        "--samples",
        2,
        "-o",
        folder / "babbler.cal.json",
    )
    report = json.loads(output("eval", "-m", BABBLER, *EVAL, "-o", folder / "eval", "--json"))
    (folder / "eval/trials-1-of-1.jsonl").rename(folder / "trials-1-of-1.jsonl")
    for path in (folder / "eval").iterdir():
        path.unlink()
    (folder / "eval").rmdir()
    qfilter = f"qfilter('{folder / 'babbler.cal.json'}')"
    results = {
        "document": output("ask", "-m", BABBLER, "--cache", folder / "document.kvs", "-q", QUESTION, *WORDS),
        "conversation": output(
            "chat", "-m", BABBLER, *WORDS, input=f"/load {folder / 'conversation.kvs'}\n{QUESTION}\n"
        ),
        "session": list(session.generate(max_tokens=8, temperature=0).tokens),
        "calibration": output("ask", "-m", BABBLER, "-f", "-", "-q", QUESTION, "--method", qfilter, *WORDS, input=TEXT),
        "trials": report["rows"],
    }
    (folder / "results.json").write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    released, samples = (Path(argument).resolve() for argument in sys.argv[1:])
    samples.mkdir(exist_ok=True)
    record_files(released, samples)
