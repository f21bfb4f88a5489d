"""What a chat template adds to a document's prompt, and to its answers."""

import re
import time

import pytest
from parrot import write_parrot

import kvsift as package

THOUGHT = "One two three four five six."
CHATML = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
CHATML += "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
DATED = "{{ 'It is ' + strftime_now('%F %T') }}" + CHATML


@pytest.fixture
def parrot(kvsift, tmp_path):
    """The flags of `ask` for a model that answers with the text."""

    def make(text, *flags):
        (tmp_path / "a.txt").write_text("A text.")
        flags = ("-f", tmp_path / "a.txt", "-q", "How is it?", "--no-cache", *flags)
        prompt = kvsift.json("ask", "-m", kvsift.polyglot, *flags, "-n", 1)["timings"]["prompt_n"]
        script = package.Model(kvsift.polyglot).tokenize(text, control=True)
        return "-m", write_parrot(tmp_path / "parrot.gguf", kvsift.templates, prompt, script, CHATML), *flags

    return make


@pytest.mark.parametrize(("template", "opening"), [("Qwen3.5-4B", ""), ("HuggingFaceTB-SmolLM3-3B", "<think>\n")])
def test_thinking_is_set_apart_and_keeps_its_budget(kvsift, parrot, template, opening):
    said = f"{opening}{THOUGHT}\n</think>\n\nSunny."
    flags = parrot(said, "--chat-template-file", kvsift.templates / f"{template}.jinja", "--reasoning", "on")
    (answer,) = kvsift.json("ask", *flags)["answers"]
    assert (answer["reasoning"].strip(), answer["text"]) == (THOUGHT, "Sunny.")
    printed = kvsift.run("ask", *flags)
    assert (printed.stdout, THOUGHT in printed.stderr) == ("Sunny.\n", True)
    short = kvsift.json("ask", *flags, "--reasoning-budget", 3)["answers"][0]["reasoning"].strip()
    assert short and short != THOUGHT and THOUGHT.startswith(short)
    (whole,) = kvsift.json("ask", *flags, "--reasoning-format", "none")["answers"]
    assert "reasoning" not in whole and whole["text"].endswith(f"{THOUGHT}\n</think>\n\nSunny.")


def test_a_model_that_thinks_unasked_does_so_apart_from_a_saved_cache_too(kvsift, parrot, tmp_path):
    flags = parrot(f"<think>{THOUGHT}</think>Sunny.", "--chat-template", CHATML)
    kvsift.json("compress", *flags[:4], "-o", tmp_path / "a.kvs")
    answer = package.Document.load(package.Model(flags[1]), tmp_path / "a.kvs").ask("How is it?")
    assert (answer.reasoning, answer.text) == (THOUGHT, "Sunny.")


@pytest.mark.parametrize(("thinks", "switch"), [("false", b"/no_think"), ("true", b"/think")])
def test_the_templates_arguments_keep_its_own_system_prompt(kvsift, tmp_path, thinks, switch):
    flags = ("--chat-template-file", kvsift.templates / "HuggingFaceTB-SmolLM3-3B.jinja", "-o", tmp_path / "a.kvs")
    kvsift.json(
        "compress",
        "-m",
        kvsift.polyglot,
        *flags,
        "--chat-template-kwargs",
        f'{{"enable_thinking": {thinks}}}',
        input="A text.",
    )
    assert b"Reasoning Mode: " + switch in b"".join(package.inspect(tmp_path / "a.kvs").pieces)


def test_a_saved_cache_keeps_its_date_and_a_line_says_why_a_text_is_read_again(kvsift, tmp_path):
    """This template prints the seconds too, so its day is soon over."""
    (tmp_path / "a.txt").write_text(kvsift.prose(0, 3000))
    model, text = ("-m", kvsift.babbler, "--chat-template", DATED), ("-f", tmp_path / "a.txt")
    words = ("-n", 4, "--grammar", "root ::= [a-z] root")
    ask = ("ask", *model, *text, "-q", "Who?", *words)
    kvsift.json(*ask)
    kvsift.json(*ask, "--method", "skim(room=100)")
    kvsift.json("compress", *model, *text, "-o", tmp_path / "a.kvs")
    kvsift.run("chat", *model, *text, *words, input=f"Who?\n/save {tmp_path / 'chat.kvs'}\n")
    time.sleep(1.1)
    notes = kvsift.run(*ask).stderr
    assert "read before" not in notes and "prints today's date, so a text from another day is read again" in notes
    assert "prints today's date" not in kvsift.run("ask", "-m", kvsift.babbler, *text, "-q", "Who?", *words).stderr
    assert kvsift.json(*ask, "--method", "skim(room=100)")["timings"]["cache_n"] > 900
    assert (
        kvsift.json("ask", *model[:2], "--cache", tmp_path / "a.kvs", "-q", "Who?", *words)["timings"]["prompt_n"] < 30
    )
    notes = kvsift.run("chat", *model, *words, input=f"/load {tmp_path / 'chat.kvs'}\nWhen?\n/stats\n").stderr
    assert int(re.search(r"reused (\d+)", notes)[1]) > 900
