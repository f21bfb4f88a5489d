"""Writes the babbler with the control tokens of all the chat templates in a folder."""

import argparse
import re
from dataclasses import replace
from pathlib import Path

import gguf

from tools.babbler_model import SHAPE
from tools.checkpoint import download_json
from tools.convert_model import SMOLLM2
from tools.random_model import RandomModel

# Such as <|end|>, <|turn>, <turn|>, [INST] and <start_of_turn>. The bar may be a full-width one.
CONTROL = re.compile(r"""<[|\uff5c][^<>\s'{}%+~]+>|<\w+\|>|\[/?[A-Z_]{4,}]|<(?:start|end)_of_turn>""")
# Real models have these as tokens too, but as text.
WORDS = ["<think>", "</think>", "<tool_call>", "</tool_call>", '<|"|>']


def add_tokenizer(writer: gguf.GGUFWriter, templates: Path) -> int:
    """Returns the number of tokens. The first two begin and end a sequence."""
    tokenizer = download_json(SMOLLM2, "tokenizer.json")
    ids = tokenizer["model"]["vocab"]
    plain = sorted(ids, key=ids.get)[len(tokenizer["added_tokens"]) : SHAPE.vocabulary]
    merges = [merge for merge in tokenizer["model"]["merges"] if ids[merge.replace(" ", "")] < SHAPE.vocabulary]
    spelt = {token for path in templates.glob("*.jinja") for token in CONTROL.findall(path.read_text())}
    control = ["<bos>", "<eos>", *sorted(spelt - set(WORDS))]
    kinds = {gguf.TokenType.CONTROL: control, gguf.TokenType.USER_DEFINED: WORDS, gguf.TokenType.NORMAL: plain}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([token for tokens in kinds.values() for token in tokens])
    writer.add_token_types([kind for kind, tokens in kinds.items() for _ in tokens])
    writer.add_token_merges(merges)
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(1)
    writer.add_add_bos_token(True)
    return sum(map(len, kinds.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("templates", type=Path)
    parser.add_argument("output", type=Path)
    args = parser.parse_args()

    class Polyglot(RandomModel):
        def add_tokenizer(self) -> None:
            self.shape = replace(self.shape, vocabulary=add_tokenizer(self.writer, args.templates))

    Polyglot(replace(SHAPE, context=16384)).save(args.output)


if __name__ == "__main__":
    main()
