"""Scores kvpress on the questions that `kvsift eval --write-samples` wrote, for comparison with `kvsift eval`.

Needs what make_parity.py does. Prints a JSON line per context and method, and then each method's mean score.
"""

import argparse
import itertools
import json
import logging
from pathlib import Path
from unittest import mock

import torch
from make_parity import make_press
from transformers import pipeline

# llama.cpp's ChatML, which has no default system prompt.
TEMPLATE = "<|im_start|>user\n{{ messages[0].content }}<|im_end|>\n<|im_start|>assistant\n"


def answers(pipe, press, context, lines, tokens):
    """The pipeline's own call takes one answer prefix for all the questions, so its two steps are called apart."""
    parts = [pipe.preprocess(context, ["\n\n" + line["input"]], line["answer_prefix"], 10**6) for line in lines]
    inputs = {"context_ids": parts[0]["context_ids"], "questions_ids": [part["questions_ids"][0] for part in parts]}
    return pipe._forward(inputs, max_new_tokens=tokens, press=press)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path)
    parser.add_argument("methods", nargs="+", metavar="METHOD@RATIO")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("-n", type=int, default=10, help="most tokens in an answer")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    torch.set_grad_enabled(False)
    pipe = pipeline("kv-press-text-generation", model=args.model, dtype=torch.bfloat16)
    pipe.tokenizer.chat_template = TEMPLATE + "\n"  # Jinja drops a template's last line end.
    pipe.model.folder = Path()
    scores = {method: [] for method in args.methods}
    lines = map(json.loads, args.samples.read_text().splitlines())
    for context, group in itertools.groupby(lines, lambda line: line["context"]):
        questions = list(group)
        for method in args.methods:
            expression, ratio = method.rsplit("@", 1)
            # kvzip loads the tokenizer again, and must get the same template.
            with mock.patch("transformers.AutoTokenizer.from_pretrained", lambda _: pipe.tokenizer):
                texts = answers(pipe, make_press(pipe.model, expression, float(ratio)), context, questions, args.n)
            for line, text in zip(questions, texts, strict=True):
                scores[method].append(
                    sum(one.lower() in text.lower() for one in line["answers"]) / len(line["answers"])
                )
            print(json.dumps({"method": method, "scores": scores[method][-len(texts) :], "answers": texts}), flush=True)
    for method, values in scores.items():
        print(f"{100 * sum(values) / len(values):5.1f} on {len(values)} questions: {method}")


if __name__ == "__main__":
    main()
