"""Runs libFuzzer on kvsift's own parsers, under the sanitizers: briefly with a fixed seed, or for --seconds each."""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

FINDINGS = Path("build/fuzz")
HELLO = {"role": "user", "content": "Hello"}
SCHEMA = {
    "properties": {"a": {"type": "array", "items": {"$ref": "#/$defs/b"}, "maxItems": 40}, "c": {"pattern": "^a+$"}},
    "required": ["a"],
    "$defs": {"b": {"anyOf": [{"enum": [1, "é"]}, {"type": ["number", "null"], "minimum": 0}]}},
}
FUNCTION = {"name": "f", "parameters": SCHEMA}
CALL = {"name": "f", "arguments": "{}"}
REQUESTS: list[tuple[str, dict[str, object]]] = [
    ("/v1/chat/completions", {"messages": [HELLO], "tools": [{"type": "function", "function": FUNCTION}], "n": 2}),
    ("/v1/chat/completions", {"messages": [HELLO], "json_schema": SCHEMA, "logprobs": True, "stream": True}),
    ("/apply-template", {"messages": [HELLO, {"role": "assistant", "tool_calls": [{"function": CALL}]}]}),
    ("/completion", {"prompt": [5, "a"], "grammar": 'root ::= x{1,50} | <[7]> "é"*\nx ::= [^a-c] | (.)?', "seed": 1}),
    ("/v1/completions", {"prompt": ["a", "b"], "stop": ["a"], "kv_cache": {"method": "tova", "budget": 40}}),
    ("/v1/responses", {"input": [HELLO, {"type": "function_call", "call_id": "1"} | CALL], "stream": True}),
    ("/v1/messages", {"system": "a", "messages": [HELLO], "tools": [{"name": "f", "input_schema": SCHEMA}]}),
    ("/sources", {"documents": [{"name": "a", "text": "A b"}], "messages": [HELLO, HELLO | {"role": "assistant"}]}),
    ("/tokenize", {"content": "<|im_end|>a é", "with_pieces": True}),
    ("/detokenize", {"tokens": [1, 300]}),
]


def expressions() -> Iterable[bytes]:
    return (json.loads(case.read_text())["method"].encode() for case in Path("tests/parity/cases").iterdir())


def caches() -> Iterable[bytes]:
    return (path.read_bytes() for path in Path("tests/data").glob("*.kvs"))


def side_files() -> Iterable[bytes]:
    for path in Path("tests/parity/side").glob("*.*"):
        method = {"stats": "expectedattentionstats"}.get(path.stem, path.stem.partition("_")[0])
        yield f"{method} {path.suffix}\n".encode() + path.read_bytes()
    for method in ("qfilter", "duoattention"):
        yield f"{method} .json\n".encode() + Path("tests/data/tiny-v1.cal.json").read_bytes()
    yield b"duoattention .tsv\n" + b"0.5\t1e-3\n" * 3


def requests() -> Iterable[bytes]:
    return (f"{path}\n{json.dumps(body)}".encode() for path, body in REQUESTS)


# Each has its first inputs, its runs in a brief test, and the folder whose quoted words make its dictionary.
TARGETS: dict[str, tuple[Callable[[], Iterable[bytes]], int, str]] = {
    "request": (requests, 3000, "apps/server"),
    "cache": (caches, 1000, "src/store"),
    "side_file": (side_files, 1000, "src/methods/files"),
    "expression": (expressions, 10000, "src/methods"),
}


def fuzz(program: str, target: str, seconds: int | None, seed: int) -> bool:
    seeds, runs, sources = TARGETS[target]
    with TemporaryDirectory() as scratch:
        corpus, dictionary = Path(scratch, "corpus"), Path(scratch, "words")
        corpus.mkdir()
        for number, content in enumerate(sorted(seeds())):
            (corpus / str(number)).write_bytes(content)
        code = "".join(path.read_text() for path in Path(sources).rglob("*.cc"))
        dictionary.write_text("\n".join(sorted(set(re.findall(r'"[\w$/.]{2,40}"', code)))))
        flags = [f"-max_total_time={seconds}" if seconds else f"-runs={runs}", f"-seed={seed}", f"-dict={dictionary}"]
        flags += [f"-artifact_prefix={FINDINGS}/{target}-", "-timeout=120", "-close_fd_mask=2", "-print_final_stats=1"]
        environment = os.environ | {"KVSIFT_FUZZ": target, "TMPDIR": scratch, "XDG_CACHE_HOME": scratch}
        run = subprocess.run([program, *flags, corpus], env=environment, capture_output=True)
    log = run.stderr.decode(errors="replace")
    print(f"{target}: {log[-6000:] if run.returncode else re.findall('.*DONE.*', log)[-1]}", flush=True)
    return run.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--target", choices=TARGETS, action="append")
    parser.add_argument("--seconds", type=int)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    FINDINGS.mkdir(exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(pool.map(lambda name: fuzz(args.program, name, args.seconds, args.seed), args.target or TARGETS))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
