"""Writes a tiny model for tests that need text but no sense: random weights, and SmolLM2's commonest tokens."""

import argparse
from pathlib import Path

from tools.convert_model import add_smollm2_tokenizer
from tools.random_model import RandomModel, Shape

SHAPE = Shape(vocabulary=2048)


class Babbler(RandomModel):
    def add_tokenizer(self) -> None:
        add_smollm2_tokenizer(self.writer, self.shape.vocabulary)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    Babbler(SHAPE).save(parser.parse_args().output)


if __name__ == "__main__":
    main()
