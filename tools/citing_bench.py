"""Plants facts in five files of prose, and counts how often the first source of a right answer holds its fact."""

import argparse
import random
import re
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import kvsift
from tools.planted_fact import haystack

FILES = 5
PLACES = ["harbour", "orchard", "library", "bakery", "observatory", "quarry", "chapel", "brewery", "museum", "stable"]
SIDES = ["northern", "southern", "old"]
NAMES = ["Agnes", "Bruno", "Carla", "Dmitri", "Elsa", "Farid", "Greta", "Hugo", "Ines", "Jonas", "Keiko", "Lars"]
ANIMALS = ["otter", "falcon", "badger", "tortoise", "lynx", "beaver", "raven", "donkey", "salmon", "hedgehog"]
CITIES = ["Lisbon", "Oslo", "Vienna", "Cairo", "Dublin", "Madrid", "Prague", "Lima", "Seoul", "Athens"]
# A question, the statement that answers it in partly other words, and the values to draw from.
KINDS = [
    ("What is the door code of the {}?", "To open the {}, type the door code {}.", [str(n) for n in range(1000, 9999)]),
    ("Who manages the {}?", "The manager of the {} is {}.", NAMES),
    ("In which year was the {} built?", "The {} was built in {}.", [str(year) for year in range(1700, 1950)]),
    ("Which animal is the mascot of the {}?", "The {} has a mascot, the {}.", ANIMALS),
    ("From which city does the {} get its mail?", "Mail for the {} comes from {}.", CITIES),
]


@dataclass
class Fact:
    question: str
    statement: str
    value: str
    file: str = ""


def plant(folder: Path, generator: random.Random) -> list[Fact]:
    facts = []
    for question, statement, values in KINDS:
        for subject in (f"{side} {place}" for side in SIDES for place in PLACES):
            value = generator.choice(values)
            facts.append(Fact(question.format(subject), statement.format(subject, value), value))
    generator.shuffle(facts)
    paragraphs = [re.split(r"(?<=\.) ", paragraph) for paragraph in haystack(9000)]
    for fact in facts:
        index = generator.randrange(len(paragraphs))
        paragraphs[index].insert(generator.randint(0, len(paragraphs[index])), fact.statement)
        fact.file = f"part{index % FILES}.txt"
    for number in range(FILES):
        (folder / f"part{number}.txt").write_text("\n\n".join(map(" ".join, paragraphs[number::FILES])))
    return facts


def best_overlap(sentences: list[str], text: str) -> str:
    words = set(re.findall(r"\w+", text.lower()))
    return max(sentences, key=lambda sentence: len(words & set(re.findall(r"\w+", sentence.lower()))))


def measure(document: kvsift.Document, facts: list[Fact], sentences: list[str], wanted: int) -> str:
    asked = right = cited = by_question = by_both = 0
    seconds = 0.0
    while right < wanted and asked < len(facts):
        batch = facts[asked : asked + min(16, wanted - right)]
        asked += len(batch)
        for fact, answer in zip(batch, document.ask_all([fact.question for fact in batch], max_tokens=24), strict=True):
            if fact.value.lower() not in answer.text.lower():
                continue
            start = time.perf_counter()
            sources = document.cite(fact.question, answer)
            seconds += time.perf_counter() - start
            right += 1
            holds = bool(sources) and sources[0].file.endswith(fact.file) and fact.statement in sources[0].text
            if not holds:
                print(f"  {fact.question} {answer.text!r}: {[(round(one.share, 2), one.text) for one in sources]}")
            cited += holds
            by_question += best_overlap(sentences, fact.question) == fact.statement
            by_both += best_overlap(sentences, f"{fact.question} {answer.text}") == fact.statement
    return (
        f"{right} of {asked} answers are right. The first source holds the fact in {cited}, and takes "
        f"{seconds / max(right, 1):.2f} s; word overlap finds it in {by_question} by the question, and in {by_both} "
        "with the answer too"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("methods", nargs="+", help="any but none gets a sixteenth of the cache's memory")
    parser.add_argument("--answers", type=int, default=100, help="right ones to cite")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    model = kvsift.Model(args.model)
    with tempfile.TemporaryDirectory(dir=".") as temporary:
        facts = plant(Path(temporary), random.Random(args.seed))
        files = kvsift.read_files(temporary)
        sentences = [sentence for file in files.read for sentence in re.split(r"(?<=\.)\s+", file.text)]
        shelf = kvsift.Shelf(Path(temporary) / "shelf")
        whole = kvsift.Document(model, files, "none").estimate
        for method in args.methods:
            limit = None if method == "none" else whole.memory_bytes // 16
            document = kvsift.Document(model, files, method, kv_memory=limit, shelf=shelf)
            print(f"{method}, {whole.tokens} tokens: {measure(document, facts, sentences, args.answers)}", flush=True)


if __name__ == "__main__":
    main()
