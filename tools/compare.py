"""Compares ways to fit one text in less memory: each one's score, peak resident memory and time, from the same runs.

Every sample goes to a fresh server of each kind in turn, and its result to the journal, so a run can be stopped and
go on later. Run nothing else beside it.
"""

import argparse
import itertools
import json
import re
import shlex
import subprocess
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from tools.compare_report import write_report
from tools.engines import Engine
from tools.journal import Journal
from tools.prompts import HANDBOOK, bytes_per_token
from tools.server_process import ServerProcess, start_peer

Line = dict[str, Any]
Messages = list[dict[str, str]]


@dataclass(frozen=True)
class Setting:
    name: str
    share: float  # Of the full f16 cache, at its peak.
    flags: str
    is_leading: bool = False
    is_peer: bool = False  # Then `flags` is its whole command.

    @property
    def is_stock(self) -> bool:
        return self.name.startswith("llama.cpp")

    @property
    def cuts_text(self) -> bool:
        return "cut" in self.name and not self.is_peer


SETTINGS = [
    Setting("llama.cpp", 1, "-fa on", is_leading=True),
    Setting("llama.cpp, no flash attention", 1, "-fa off"),
    Setting("llama.cpp, q8_0", 17 / 32, "-fa on -ctk q8_0 -ctv q8_0"),
    Setting("kvzip", 1 / 2, "--method kvzip"),
    Setting("llama.cpp, q4_0", 9 / 32, "-fa on -ctk q4_0 -ctv q4_0", is_leading=True),
    Setting("llama.cpp, text cut", 1 / 4, "-fa on", is_leading=True),
    Setting("simlayerkv", 1 / 4, "--method simlayerkv(n_recent=128)"),
    *(Setting(name, 1 / 4, f"--method {name}") for name in ("finch", "knorm", "elastic")),
    *(Setting(name, 1 / 4, f"--method {name}", is_leading=name != "recall") for name in ("kvzip", "recall", "exact")),
    *(Setting(name, 1 / 8, f"--method {name}") for name in ("recall", "exact")),
]


def samples(program: str, model: str, length: int, count: int) -> list[list[Line]]:
    with NamedTemporaryFile() as file:
        task = ["--task", "hard", "-f", str(HANDBOOK), "--length", str(length), "--samples", str(count)]
        subprocess.run([program, "eval", "-m", model, *task, "--write-samples", file.name], check=True)
        lines = [json.loads(line) for line in Path(file.name).read_text().splitlines()]
    return [list(group) for _, group in itertools.groupby(lines, lambda line: (line["context"], line.get("history")))]


def opening(line: Line, kept: float) -> Messages:
    """With less than all `kept`, a chat loses its oldest turns and a text its middle."""
    history, text = line.get("history", []), line["context"]
    if history:
        history = history[:1] + history[len(history) - 2 * int(kept * (len(history) // 2)) :]
    elif kept < 1:
        half = int(kept * len(text) / 2)
        text = text[:half] + text[len(text) - half :]
    return [*history, {"role": "user", "content": f"{text}\n\n{line['input']}"}]


def share_that_fits(server: ServerProcess, lines: list[Line], context: int) -> float:
    def tokens(text: str) -> int:
        return len(server.post("/tokenize", content=text).json()["tokens"])

    # The template puts about 16 tokens around a turn.
    turns = [tokens(line["input"] + line["answer_prefix"]) + line["max_new_tokens"] + 16 for line in lines]
    room = context - (sum(turns) if lines[0].get("dialogue") else max(turns)) + tokens(lines[0]["input"]) + 8
    shares = (percent / 100 for percent in range(100, -1, -1))
    prompts = ((kept, server.post("/apply-template", messages=opening(lines[0], kept)).json()) for kept in shares)
    return next(kept for kept, reply in prompts if tokens(reply["prompt"]) <= room)


def answer_all(server: ServerProcess, lines: list[Line], kept: float) -> tuple[list[str], float]:
    """Also the share of the text's entries that were not in memory at the end."""
    answers: list[str] = []
    messages: Messages = []
    for line in lines:
        follows = messages and line.get("dialogue")
        messages = [*messages, {"role": "user", "content": line["input"]}] if follows else opening(line, kept)
        lead = line["answer_prefix"]
        reply = server.chat([*messages, {"role": "assistant", "content": lead}], max_tokens=line["max_new_tokens"])
        answers.append(reply["choices"][0]["message"]["content"].removeprefix(lead))
        messages.append({"role": "assistant", "content": lead + answers[-1]})
    return answers, reply.get("kv_cache", {}).get("ratio", 1 - kept)


def start(args: argparse.Namespace, setting: Setting, context: int, full_bytes: int) -> ServerProcess:
    flags = shlex.split(setting.flags)
    if setting.is_peer:
        return start_peer([*flags, "-m", args.model, "-np", 1, "-c", context])
    if setting.is_stock:
        return Engine.of("stock", args.llama_server, Path(args.model), context, flags).launch()
    limit = ["--kv-memory", int(full_bytes * setting.share)]
    return Engine.of("kvsift", args.program, Path(args.model), context, [*flags, *limit]).launch()


def run(args: argparse.Namespace, setting: Setting, lines: list[Line], full_bytes: int) -> Line:
    context = round(args.length * setting.share) if setting.cuts_text else args.length + 256
    with start(args, setting, context, full_bytes) as server:
        kept = share_that_fits(server, lines, context) if setting.cuts_text else 1
        began = time.perf_counter()
        answers, removed = answer_all(server, lines, kept)
        seconds, resident = time.perf_counter() - began, server.memory("VmHWM")
    found = [
        wanted.lower() in re.sub(r"[\0-\x1f]", "", answer).lower()
        for line, answer in zip(lines, answers, strict=True)
        for wanted in line["answers"]
    ]
    costs = {"seconds": seconds, "resident": resident, "removed": removed}
    return {"task": lines[0]["dataset"], "found": found, "answers": answers} | costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("llama_server")
    parser.add_argument("model")
    parser.add_argument("folder", type=Path, help="for the journal, the table and the charts")
    parser.add_argument("--length", type=int, default=2048, help="tokens in a sample")
    parser.add_argument("--samples", type=int, default=1, help="of each of the four tasks")
    parser.add_argument("--leading", action="store_true", help="run only the settings that matter most")
    parser.add_argument("--peer", action="append", default=[], metavar="COMMAND", help="another server, with its flags")
    args = parser.parse_args()
    stem = args.folder / f"{Path(args.model).stem}-{args.length}"
    journal = Journal(Path(f"{stem}.jsonl"))
    with ServerProcess([args.program, "serve", "-m", args.model, "--port", 0]) as probe:
        full_bytes = args.length * bytes_per_token(probe)
    settings = [setting for setting in SETTINGS if setting.is_leading or not args.leading]
    settings += [Setting(command, 1, command, is_peer=True) for command in args.peer]
    wanted = []
    for number, lines in enumerate(samples(args.program, args.model, args.length, args.samples)):
        for setting in settings:
            key = {"sample": number, "setting": setting.name, "share": setting.share}
            wanted.append(journal.once(key, partial(run, args, setting, lines, full_bytes)))
    print(write_report(wanted, stem))


if __name__ == "__main__":
    main()
