"""Measures kvsift beside llama.cpp and ik_llama.cpp on a long text: memory, prefill, decoding, restarts and answers.

Each setting first gets a saved KV cache of the text. Then the settings take turns: in each round, a fresh server loads
its cache from disk and answers one question. A stopped run goes on from its journal. Run nothing else beside it.
"""

import argparse
import os
import shlex
import shutil
import sys
import time
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from tools.engines import SLOT, Engine, complete, drop_from_page_cache
from tools.headline_report import Row, chart, table
from tools.journal import Journal, Record
from tools.prompts import HANDBOOK, NOVEL, Prompts
from tools.residual_scale import with_folded_scale
from tools.server_process import ServerProcess
from tools.slot_file import fill_slot

QUESTIONS = [
    "Summarise this text in detail.",
    "Describe the main character, and what kind of person they are.",
    "What dangers does the text describe? Explain each.",
    "Write a short review of this text for a newspaper.",
    "Who are the other characters, and what do they do?",
]
MICRO_BATCH = 512
# A peer's steps all take the same time, so a few are enough.
PEER_TOKENS = 16
SHORT_ANSWER = 48


@dataclass(frozen=True)
class Setting:
    name: str
    engine: str
    flags: str = ""
    divisor: int = 1  # kvsift's limit is the full cache over this.
    full_cache: str = ""  # The setting whose answers it should give.
    is_timed: bool = True


SETTINGS = [
    Setting("llama.cpp, f16", "stock", "-fa on"),
    Setting("llama.cpp, f16, -fa off", "stock", "-fa off"),
    Setting("llama.cpp, q4_0", "stock", "-fa on -ctk q4_0 -ctv q4_0", full_cache="llama.cpp, f16"),
    Setting("ik_llama.cpp, f16", "ik", is_timed=False),
    Setting("ik_llama.cpp, q8_0", "ik", "-ctk q8_0 -ctv q8_0", full_cache="ik_llama.cpp, f16"),
    Setting("kvsift, in memory", "kvsift"),
    Setting("kvsift, 1/4", "kvsift", divisor=4, full_cache="kvsift, in memory"),
    Setting("kvsift, 1/16", "kvsift", divisor=16, full_cache="kvsift, in memory"),
]


@dataclass(frozen=True)
class Case:
    model: Path
    tokens: int  # Of text.
    rounds: int = len(QUESTIONS)
    answer: int = 128  # The most tokens in one.
    short: int = 2048  # The tokens that a peer really prefills.
    prefills: int = 1  # The rounds that also time a prefill.
    own: int = 1  # How many of kvsift's limits prefill the text themselves: 1/16, then none, then 1/4.

    @staticmethod
    def parse(text: str) -> "Case":
        model, *pairs = text.split(",")
        return Case(Path(model), **{name: int(value) for name, value in (pair.split("=") for pair in pairs)})


class Measurement:
    """Of one case."""

    def __init__(self, case: Case, programs: dict[str, str], folder: Path) -> None:
        self.case, self.programs = case, programs
        self.folder = folder / f"{case.model.stem}-{case.tokens}"
        self.journal = Journal(self.folder / "journal.jsonl")
        began = self.journal.once({"step": "prompts"}, self.make_prompts)
        if began["conditions"] != self.conditions():
            sys.exit(f"{self.folder} was measured as {began['conditions']}. Use another folder.")
        self.prompts = Prompts(**began["prompts"])
        self.text, self.questions = self.prompts.text, self.prompts.questions
        self.ik_model = with_folded_scale(case.model, self.folder / "folded.gguf") if "ik" in programs else case.model

    def conditions(self) -> str:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        cpu = sorted({" ".join(line.split()) for line in lines if line.startswith(("model", "cpu family", "CPU part"))})
        threads = os.environ.get("LLAMA_ARG_THREADS", os.cpu_count())
        return f"{threads} threads, {', '.join(cpu)}, answer={self.case.answer}, short={self.case.short}"

    def make_prompts(self) -> Record:
        """They are kept, since a template may print the date. A text longer than the novel starts in the handbook."""
        prompts = Prompts.of(self.programs["kvsift"], self.case.model, [HANDBOOK, NOVEL], self.case.tokens, QUESTIONS)
        return {"conditions": self.conditions(), "prompts": asdict(prompts)}

    def engine(self, setting: Setting) -> Engine:
        limit = ["--kv-memory", self.prompts.full_bytes // setting.divisor] if setting.divisor > 1 else []
        context = self.prompts.longest + self.case.answer + 1
        flags = [*shlex.split(setting.flags), *limit]
        model = self.ik_model if setting.engine == "ik" else self.case.model
        return Engine.of(setting.engine, self.programs[setting.engine], model, context, flags)

    def prefills_itself(self, setting: Setting) -> bool:
        return setting.engine != "kvsift" or setting.divisor in (16, 1, 4)[: self.case.own]

    def cache_folder(self, setting: Setting) -> Path:
        owner = setting if self.prefills_itself(setting) else SETTINGS[-1]
        return self.folder / "".join(filter(str.isalnum, owner.name))

    def prepare(self, setting: Setting) -> Record:
        """kvsift prefills the whole text. A peer prefills its start, and answers the questions about that."""
        engine, folder = self.engine(setting), self.cache_folder(setting)
        text = self.text if engine.is_kvsift else self.text[: self.case.short]
        shutil.rmtree(folder, ignore_errors=True)
        with engine.start(folder) as server:
            began = time.perf_counter()
            seconds = complete(server, text, 1).first_token - began
            resident = server.memory("VmHWM")
            engine.save(server)
            is_compared = setting.full_cache or any(other.full_cache == setting.name for other in SETTINGS)
            asked = self.questions if is_compared and not engine.is_kvsift else []
            answers = [complete(server, text + question, SHORT_ANSWER).text for question in asked]
        return {"seconds": seconds, "resident": resident, "answers": answers}

    def take_turn(self, setting: Setting, number: int) -> Record:
        engine, folder = self.engine(setting), self.folder / "turn"
        shutil.rmtree(folder, ignore_errors=True)
        if engine.is_kvsift:
            # What this turn adds to the store must not help the next.
            shutil.copytree(self.cache_folder(setting), folder)
        else:
            folder.mkdir()
            fill_slot(self.cache_folder(setting) / SLOT, folder / SLOT, self.text)
        drop_from_page_cache(folder)
        question = self.questions[number]
        began = time.perf_counter()
        with engine.start(folder) as server:
            limit = self.case.answer if engine.is_kvsift else PEER_TOKENS
            reply = complete(server, self.text + question, limit, ignore_eos=not engine.is_kvsift)
            if reply.prefilled > len(question) + 64:
                raise RuntimeError(f"{setting.name} did not use its saved cache:\n{server.log()[-2000:]}")
            record: Record = {"restart": reply.first_token - began, "answer": reply.text}
            record |= {"decoded": reply.tokens - 1, "decode_seconds": reply.decode_seconds}
            if number < self.case.prefills:
                record |= self.time_prefill(server)
            record["resident"] = server.memory("VmHWM")
        shutil.rmtree(folder)
        return record

    def time_prefill(self, server: ServerProcess) -> Record:
        """A token's cost grows in a straight line with its depth, so its mean is that in the middle of the text."""
        depth = len(self.text) // 2 // MICRO_BATCH * MICRO_BATCH
        began = time.perf_counter()
        reply = complete(server, self.text[:depth] + self.text[-MICRO_BATCH:], 1)
        return {"prefilled": reply.prefilled, "prefill_seconds": reply.first_token - began}

    def run(self) -> list[Row]:
        settings = [setting for setting in SETTINGS if setting.engine in self.programs]
        prepared = {}
        for setting in filter(self.prefills_itself, settings):
            print(f"{self.folder.name}: {setting.name} prefills", file=sys.stderr)
            key = {"step": "prepare", "setting": setting.name}
            prepared[setting.name] = self.journal.once(key, partial(self.prepare, setting))
        timed = [setting for setting in settings if setting.is_timed]
        turns: dict[str, list[Record]] = {setting.name: [] for setting in timed}
        for number in range(self.case.rounds):
            print(f"{self.folder.name}: round {number + 1} of {self.case.rounds}", file=sys.stderr)
            for setting in timed:
                turn = {"step": "turn", "setting": setting.name, "round": number}
                turns[setting.name].append(self.journal.once(turn, partial(self.take_turn, setting, number)))

        def answers(name: str) -> list[str]:
            return prepared.get(name, {}).get("answers") or [turn["answer"] for turn in turns[name]]

        rows = []
        for setting in timed:
            pairs = zip(answers(setting.name), answers(setting.full_cache), strict=True) if setting.full_cache else []
            resident = prepared.get(setting.name, {}).get("resident", 0)
            rows.append(Row.of(setting.name, turns[setting.name], resident, [ours == full for ours, full in pairs]))
        return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("llama_server")
    parser.add_argument("folder", type=Path, help="for the caches, the journals, the table and the chart")
    parser.add_argument("cases", nargs="+", type=Case.parse, metavar="MODEL,tokens=N[,FIELD=N]", help="see Case")
    parser.add_argument("--ik", help="ik_llama.cpp's llama-server; without it, that row is left out")
    args = parser.parse_args()
    programs = {"kvsift": args.program, "stock": args.llama_server} | ({"ik": args.ik} if args.ik else {})
    results = {}
    for case in args.cases:
        measurement = Measurement(case, programs, args.folder)
        results[f"{case.model.stem}, {len(measurement.text):,} tokens"] = measurement.run()
    tables = "\n".join(table(title, rows) for title, rows in results.items())
    (args.folder / "headline.md").write_text(tables)
    (args.folder / "headline.svg").write_text(chart(results))
    print(tables, end="")


if __name__ == "__main__":
    main()
