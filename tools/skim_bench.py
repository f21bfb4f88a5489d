"""Plants facts in a book, and measures how many `skim` finds beside a BM25 search, and what it costs."""

import argparse
import json
import math
import random
import re
import subprocess
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import kvsift
from tools.peak_memory import wait_for_peak

FACTS = Path(__file__).parent.parent / "bench/skim-facts.txt"
FILES = 50
OF_EACH_KIND = 30
# As `skim` has them by default. A window of the usual length has about so many characters.
ROOM, CUTOFF, WINDOW = 1024, 0.3, 5500
ANSWER_TOKENS = 48
SENTENCE_END = re.compile(r"(?<=[a-z]{4}[.?!])\s+")


@dataclass
class Fact:
    statement: str
    question: str
    answers: list[str]

    def is_in(self, text: str) -> bool:
        return any(re.search(rf"\b{answer}", text, re.IGNORECASE) for answer in self.answers)


def read_facts() -> dict[str, list[Fact]]:
    kinds = [
        [line.split("|") for line in part.splitlines() if line[0] != "#"] for part in FACTS.read_text().split("\n\n")
    ]
    return {
        name: [Fact(statement, question, answers) for statement, question, *answers in rows]
        for name, rows in zip(["in the same words", "in other words"], kinds, strict=True)
    }


def plant(book: str, facts: list[Fact], generator: random.Random) -> list[str]:
    """The book's paragraphs, with each fact between two sentences of one."""
    paragraphs = [paragraph for paragraph in book.split("\n\n") if paragraph.strip()]
    places = [index for index, paragraph in enumerate(paragraphs) if SENTENCE_END.search(paragraph)]
    for fact, index in zip(facts, generator.sample(places, len(facts)), strict=True):
        at = generator.choice(list(SENTENCE_END.finditer(paragraphs[index]))).start()
        paragraphs[index] = f"{paragraphs[index][:at]} {fact.statement}{paragraphs[index][at:]}"
    return paragraphs


def runs_of(paragraphs: list[str], count: int) -> list[str]:
    """So many texts of about equal length."""
    total, done = sum(map(len, paragraphs)), 0
    runs: list[list[str]] = [[] for _ in range(count)]
    for paragraph in paragraphs:
        runs[done * count // total].append(paragraph)
        done += len(paragraph)
    return ["\n\n".join(run) for run in runs if run]


class Bm25:
    def __init__(self, texts: list[str]) -> None:
        self.counts = [Counter(self.stems(text)) for text in texts]
        self.holders = Counter(stem for counts in self.counts for stem in counts)
        self.mean = sum(counts.total() for counts in self.counts) / len(texts)

    @staticmethod
    def stems(text: str) -> list[str]:
        return [re.sub(r"(?<=...)(ing|e?d|e?s|e)$", "", word) for word in re.findall(r"\w+", text.lower())]

    def ranked(self, question: str) -> list[tuple[float, int]]:
        """With Lucene's formula and constants, the best first."""
        held = {stem: self.holders[stem] for stem in self.stems(question)}
        rarity = {stem: math.log(1 + (len(self.counts) - count + 0.5) / (count + 0.5)) for stem, count in held.items()}

        def score(counts: Counter[str]) -> float:
            damping = 1.2 * (0.25 + 0.75 * counts.total() / self.mean)
            return sum(weight * counts[stem] / (counts[stem] + damping) for stem, weight in rarity.items())

        return sorted(((score(counts), index) for index, counts in enumerate(self.counts)), reverse=True)


def finds(model: kvsift.Model, text: str, fact: Fact) -> bool:
    return fact.is_in(kvsift.Document(model, text).ask(fact.question, max_tokens=ANSWER_TOKENS).text)


def searched(model: kvsift.Model, sentences: list[str], ranked: list[tuple[float, int]], cutoff: float) -> str:
    chosen, room = [], ROOM
    for score, index in ranked:
        room -= len(model.tokenize(sentences[index])) + 1
        if room < 0 or score < cutoff * ranked[0][0]:
            break
        chosen.append(index)
    return "\n\n".join(sentences[index] for index in sorted(chosen))


def measure_answers(model: kvsift.Model, paragraphs: list[str], document: kvsift.Document) -> None:
    windows = runs_of(paragraphs, sum(map(len, paragraphs)) // WINDOW)
    sentences = [sentence for paragraph in paragraphs for sentence in SENTENCE_END.split(paragraph)]
    by_sentence, by_window = Bm25(sentences), Bm25(windows)
    for kind, facts in read_facts().items():
        counts: Counter[str] = Counter()
        findable: list[Fact] = []
        for fact in facts:
            own = next(index for index, window in enumerate(windows) if fact.statement in window)
            if len(findable) == OF_EACH_KIND or not finds(model, windows[own], fact):
                continue
            findable.append(fact)
            ranked = by_sentence.ranked(fact.question)
            counts["BM25 with the same cutoff"] += finds(model, searched(model, sentences, ranked, CUTOFF), fact)
            counts["BM25 filling the room"] += finds(model, searched(model, sentences, ranked, 0), fact)
            best_quarter = by_window.ranked(fact.question)[: len(windows) // 4]
            counts["left by BM25 as a filter"] += own in [index for _, index in best_quarter]
        answers = document.ask_all([fact.question for fact in findable], max_tokens=ANSWER_TOKENS)
        for fact, answer in zip(findable, answers, strict=True):
            counts["skim"] += fact.is_in(answer.text)
            is_seen = fact.statement.encode() in b"".join(pieces_seen(document, fact))
            counts["among skim's passages"] += is_seen
            if not fact.is_in(answer.text):
                print(f"  missed, {'' if is_seen else 'not '}seen: {fact.statement} {answer.text!r}")
        print(f"Of {len(findable)} facts asked {kind}: {dict(counts)}", flush=True)


def pieces_seen(document: kvsift.Document, fact: Fact) -> list[bytes]:
    """The document remembers the passages that it chose, so this costs no search."""
    document.ask(fact.question, max_tokens=1)
    return document.kept_map().pieces


def measure_costs(ask: list[str], files: list[Path], shelves: Path) -> None:
    def run(name: str, some: list[Path], shelf: str, fact: int) -> float:
        flags = [f"--file={file}" for file in some] + ["--cache-dir", str(shelves / shelf)]
        question = read_facts()["in other words"][fact].question
        start = time.perf_counter()
        with subprocess.Popen([*ask, *flags, "-q", question], stdout=subprocess.PIPE) as process:
            assert process.stdout is not None
            report = json.load(process.stdout)
            peak = wait_for_peak(process) / 2**20
        seconds = time.perf_counter() - start
        tokens, reused = report["cache"]["tokens_seen"], report["timings"].get("cache_n", 0)
        print(f"{name}: {tokens} tokens, {reused} read before; {seconds:.1f} s, {peak:.0f} MiB resident", flush=True)
        return seconds

    def first_and_later(name: str, some: list[Path]) -> tuple[float, float]:
        first = run(f"{name}, first", some, name, 0)
        return first, max(run(f"{name}, later", some, name, fact) for fact in (0, 1, 2))

    tenth = first_and_later("tenth", files[: FILES // 10])
    whole = first_and_later("whole", files)
    reading = whole[0] - whole[1]
    edited = files[FILES // 2]
    before = edited.read_text()
    edited.write_text(before.replace(" the ", " that "))
    edit = run("one file changed throughout", files, "whole", 0)
    edited.write_text(before)
    print(
        f"Of the reading, a question costs {whole[1] / reading:.3f}, or {edit / reading:.3f} after the change. "
        f"Ten times the text takes {reading / (tenth[0] - tenth[1]):.1f} times as long to read.",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("model")
    parser.add_argument("book", help="a text of at least 150,000 tokens")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--costs-only", action="store_true")
    args = parser.parse_args()
    facts = [fact for kind in read_facts().values() for fact in kind]
    paragraphs = plant(kvsift.read_text(args.book), facts, random.Random(args.seed))
    with tempfile.TemporaryDirectory(dir="build") as folder:
        files = [Path(folder, f"{number:02}.txt") for number in range(FILES)]
        for file, text in zip(files, runs_of(paragraphs, FILES), strict=True):
            file.write_text(text)
        ask = [args.program, "ask", "-m", args.model, "--method", "skim", "-n", str(ANSWER_TOKENS), "--json"]
        measure_costs(ask, files, Path(folder))
        if args.costs_only:
            return
        model = kvsift.Model(args.model)
        shelf = kvsift.Shelf(Path(folder, "whole"))
        measure_answers(model, paragraphs, kvsift.Document(model, kvsift.read_files(*files), "skim", shelf=shelf))


if __name__ == "__main__":
    main()
