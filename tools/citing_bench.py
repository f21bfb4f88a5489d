"""Plants facts in five files of prose, and counts how often the first source of a right answer holds its fact.

The full cache answers, and each method cites those answers.
"""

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
PLACES += ["theatre", "windmill", "prison", "school"]
NAMES = ["Agnes", "Bruno", "Carla", "Dmitri", "Elsa", "Farid", "Greta", "Hugo", "Ines", "Jonas", "Keiko", "Lars"]
NAMES += ["Mirza", "Nadia"]
ANIMALS = ["otter", "falcon", "badger", "tortoise", "lynx", "beaver", "raven", "donkey", "salmon", "hedgehog"]
ANIMALS += ["camel", "panda", "zebra", "lobster"]
CITIES = ["Lisbon", "Oslo", "Vienna", "Cairo", "Dublin", "Madrid", "Prague", "Lima", "Seoul", "Athens"]
CITIES += ["Nairobi", "Quito", "Toronto", "Warsaw"]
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
        # No value stands twice, or an answer could be right from another's statement.
        for subject, value in zip(PLACES, generator.sample(values, len(PLACES)), strict=True):
            facts.append(Fact(question.format(subject), statement.format(subject, value), value))
    generator.shuffle(facts)
    paragraphs = [re.split(r"(?<=\.) ", paragraph) for paragraph in haystack(12_000)]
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


@dataclass
class Tally:
    right: int = 0
    cited: int = 0
    by_question: int = 0
    by_both: int = 0
    seconds: float = 0

    def __str__(self) -> str:
        return (
            f"The first source holds the fact in {self.cited} of {self.right}, and takes "
            f"{self.seconds / self.right:.2f} s; word overlap finds it in {self.by_question} by the question, and in "
            f"{self.by_both} with the answer too"
        )

    def cite(self, document: kvsift.Document, fact: Fact, answer: kvsift.Generation, sentences: list[str]) -> None:
        start = time.perf_counter()
        sources = document.cite(fact.question, answer)
        self.seconds += time.perf_counter() - start
        self.right += 1
        holds = bool(sources) and sources[0].file.endswith(fact.file) and fact.statement in sources[0].text
        print(f"{'hit' if holds else 'miss'}: {fact.statement} {[source.text for source in sources[:1]]}", flush=True)
        self.cited += holds
        self.by_question += best_overlap(sentences, fact.question) == fact.statement
        self.by_both += best_overlap(sentences, f"{fact.question} {answer.text}") == fact.statement


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("methods", nargs="+", help="any but none gets a sixteenth of the cache's memory")
    parser.add_argument(
        "--answers", type=int, default=100, help="right ones to cite, from as many sets of files as that takes"
    )
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    model = kvsift.Model(args.model)
    generator = random.Random(args.seed)
    tallies = {method: Tally() for method in args.methods}
    while any(tally.right < args.answers for tally in tallies.values()):
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory(dir="build") as shelf:
            facts = plant(Path(folder), generator)
            files = kvsift.read_files(folder)
            sentences = [sentence for file in files.read for sentence in re.split(r"(?<=\.)\s+", file.text)]
            whole = kvsift.Document(model, files, "none").estimate
            documents = {
                method: kvsift.Document(
                    model,
                    files,
                    method,
                    kv_memory=None if method == "none" else whole.memory_bytes // 16,
                    shelf=kvsift.Shelf(shelf),
                )
                for method in ["none", *tallies]
            }
            answers = documents["none"].ask_all([fact.question for fact in facts], max_tokens=24)
            for fact, answer in zip(facts, answers, strict=True):
                for method, tally in tallies.items():
                    if fact.value.lower() in answer.text.lower() and tally.right < args.answers:
                        tally.cite(documents[method], fact, answer, sentences)
    for method, tally in tallies.items():
        print(f"{method}, about {whole.tokens} tokens: {tally}")


if __name__ == "__main__":
    main()
