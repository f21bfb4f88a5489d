"""Writes a tiny model for tests that need text but no sense: random weights, and the demo model's commonest tokens."""

import argparse
from pathlib import Path

from tools.convert_demo_model import add_tokenizer, download_json
from tools.random_model import RandomModel, Shape

SHAPE = Shape(vocabulary=2048)


class Babbler(RandomModel):
    def add_tokenizer(self) -> None:
        add_tokenizer(self.writer, download_json("config.json") | {"vocab_size": self.shape.vocabulary})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    Babbler(SHAPE).save(parser.parse_args().output)


if __name__ == "__main__":
    main()
