"""Records what a released kvsift does, for test_released.py. Run it once, with that release's program and package:

PYTHONPATH=RELEASE/build/site:. python tests/released/record.py RELEASE/build/kvsift tests/released/0.1.0
"""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent.parent
TINY = ROOT / "tests/parity/model.gguf"
BABBLER = ROOT / "build/models/babbler.gguf"
TEXT = (ROOT / "examples/station-handbook.txt").read_text()[:600]
WORDS = ["-n", "8", "--temp", "0", "--grammar", "root ::= [a-z ] root"]
QUESTION = "Who cooks?"
EVAL = ["--task", "passkey", "--length", "300", "--samples", "2", "-n", "4", "--no-baselines", "--method", "knorm"]

# No token comes twice: in the first layer its two keys would tie, and the last bit of a CPU's rounding would choose.
ORDER = random.Random(1).sample(range(256), 256)
TOKENS = {
    "context": ORDER[:200],
    "question": ORDER[200:207],
    "continuation": ORDER[207:247],
    "replay_prefix": ORDER[247:252],
}
SIZES = {
    "ratio": ["--ratio", "0.6"],
    "budget": ["--budget", "110", "--chunk", "64"],
    "compat": ["--ratio", "0.6", "--compat", "kvpress"],
}
SIDE_FILES = {
    "kvzap": "kvzap_mlp.safetensors",
    "fastkvzip": "fastkvzip.safetensors",
    "lukv": "lukv.npy",
    "restorekv": "restorekv",
    "expectedattentionstats": "stats.safetensors",
}
# Windows are shrunk to suit the short text.
ARGUMENTS = {
    "presses": "[snapkv, keydiff]",
    "prefilling_press": "kvzip",
    "decoding_press": "decoding(expectedattention)",
    "compression_ratios": "[0.2, 0.9, 0.5]",
    "skip_layers": "[]",
    "lag_size": "16",
    "chunk_size": "100",
    "compression_interval": "16",
    **dict.fromkeys(["n_recent", "recent_size", "sink_size", "sliding_window_size"], "20"),
}


def run(program, *arguments, **options):
    environment = os.environ | {"LLAMA_ARG_THREADS": "1"}
    command = [str(part) for part in (program, *arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT / "tests", env=environment, **options)


def trace(program, flags):
    exact = ["-ctk", "f32", "-ctv", "f32"]
    return run(program, "trace", "-m", TINY, "--tokens", "-", *flags, *exact, input=json.dumps(TOKENS))


def kept_bits(kept):
    """[layer, head, token], eight tokens to a byte."""
    bits = np.zeros((len(kept), len(kept[0]), 320), bool)
    for layer, heads in enumerate(kept):
        for head, tokens in enumerate(heads):
            bits[layer, head, tokens] = True
    return np.packbits(bits, axis=-1)


def summary(traced):
    """The kept sets after reading and at the end, and the first and last logits."""
    kept = np.stack([kept_bits(traced["kept"]), kept_bits(traced["kept_final"])])
    return kept, np.array([traced["logits"][0], traced["logits"][-1]], np.float32)


def expression(method):
    name = method["name"]
    file = f"'parity/side/{SIDE_FILES[name]}'" if name in SIDE_FILES else "'data/tiny-v1.cal.json'"
    given = ARGUMENTS | {"file": file} | ({"chunk_length": "100"} if name == "chunk" else {})
    arguments = []
    for parameter in method["parameters"]:
        inner = ("keydiff" if name == "block" else "snapkv") if parameter["accepts"] == "a method" else None
        if value := given.get(parameter["name"], inner):
            arguments.append(f"{parameter['name']}={value}")
    return f"{name}({', '.join(arguments)})"


def record_methods(program, folder):
    cases, kept, logits = [], [], []
    for method in json.loads(run(program, "methods", "--json").stdout)["methods"]:
        for name, size in SIZES.items():
            takes_no_ratio = method["name"] in ("none", "think") and name != "budget"
            flags = ["--method", expression(method), *(size[2:] if takes_no_ratio else size)]
            result = trace(program, flags)
            if result.returncode != 0:
                print("left out:", *flags, result.stderr, end="")
                continue
            cases.append(" ".join([method["name"], name, json.dumps(flags)]))
            for rows, row in zip((kept, logits), summary(json.loads(result.stdout)), strict=True):
                rows.append(row)
    np.savez_compressed(folder / "methods.npz", cases=cases, kept=kept, logits=logits)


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
    record_methods(released, samples)
    record_files(released, samples)
