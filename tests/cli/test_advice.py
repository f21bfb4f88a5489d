"""What a message suggests must work."""

import json
import re
import shlex
import subprocess

import pytest

ASK = "ask -m {babbler} -q Who? -n 4 "
EVAL = "eval -m {babbler} --samples 1 -n 2 --no-baselines --method local --ratio 0.5 --length 900 "
BENCH = "bench -m {babbler} -d 600 --fill -p 1 -n 2 -r 1 --no-kernels --against '' "
SQUAD = {
    "data": [{"paragraphs": [{"context": "It is red.", "qas": [{"question": "Hue?", "answers": [{"text": "red"}]}]}]}]
}
HOTPOT = [{"question": "Who built it?", "answer": "Ida", "context": [["Mill", ["Ida built it."]]]}]
FLAG = r"(?<![\w-])--[a-z][a-z-]*[a-z]"


@pytest.fixture
def run(kvsift, picture, tmp_path):
    (tmp_path / "long's text.txt").write_text(kvsift.prose(0, 6000))
    (tmp_path / "latin.txt").write_bytes("Zoë signed.".encode("cp1252"))
    (tmp_path / "dev-v2.0.json").write_text(json.dumps(SQUAD))
    (tmp_path / "hotpot_dev_distractor_v1.json").write_text(json.dumps(HOTPOT))
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/trials-1-of-1.jsonl").write_text('{"format": "another", "version": 1}\n')
    names = {"babbler": kvsift.babbler, "long": "long's text.txt", "picture": picture()}
    names |= {"seeing": kvsift.family("qwen2vl"), "projector": kvsift.family("qwen2vl-mmproj")}

    def run_words(words, **options):
        return kvsift.run(*(word.format(**names) for word in shlex.split(words)), cwd=tmp_path, **options)

    return run_words


@pytest.mark.parametrize(
    "words",
    [
        ASK + "-f {long} -c 512",
        ASK + "-f {long} -c 64 --system-prompt 'Be\nbrief.'",
        ASK + "-f {long} -c 512 --method=kvzip --ratio 0.5",
        ASK + "-f {long} -c 512 --method finch",
        ASK + "-f {long} -c 512 --method 'keyrerotation(knorm)' --budget 400",
        "compress -m {babbler} -f {long} -c 512 -o a.kvs",
        "chat -m {babbler} -f {long} -c 512 -n 4",
    ],
)
def test_a_text_past_the_context_is_refused_with_the_command_that_works(run, tmp_path, words):
    refused = run(words, input="Who?\n")
    command = refused.stderr.splitlines()[-1].split("To skim it, run: ")[1]
    assert refused.stdout == "" and command.count("--method") == 1
    command += " -n 4" if words.startswith("compress") else ""
    result = subprocess.run(["bash", "-c", command], input=b"Who?\n", capture_output=True, cwd=tmp_path)
    assert (result.returncode, b"% of the text" in result.stderr) == (0, True), result.stderr


# A command that fails, and the flags in its message; or some that follow what it says.
@pytest.mark.parametrize(
    ("words", "advice", "followed"),
    [
        (ASK + "-f {long} -c 512", r"Give (-c \d+)", None),
        ("run -m {babbler} -n 4 -f {long} -c 512", r"or else (--method finch --budget \d+ --chunk \d+)", None),
        ("run -m {babbler} -n 4 -f {long} -c 512 --method 'keyrerotation(knorm)'", r"or else (--method .*?),", None),
        (ASK + "-f latin.txt", r"as in (--encoding \S+)\.", None),
        (ASK + "-f {long} --method skim --cache-size 1KiB", r"Give (--cache-size \S+)\.", None),
        (ASK + "-f {long} --ratio 0.5 --method skim", r"give (--method '.*')", None),
        (ASK + "-f {long} --chat-template '{{{{'", r"such as (--chat-template \w+)", None),
        (
            ASK + "-f {long} --no-cache --kv-memory 300KiB --spill-size 1KiB",
            "--spill-size is 1.0 KiB. Raise it",
            "--spill-size 1GiB",
        ),
        (ASK + "-f {long} --method none --kv-memory 300KiB", "--kv-memory 300.0 KiB is too little", "--kv-memory 9MiB"),
        ("ask -m {seeing} -q Who? -n 4 --image {picture}", "give its file with --mmproj", "--mmproj {projector}"),
        ("run -m {babbler} -n 4", "with -p TEXT", "-p Once"),
        ("chat -m {babbler} --context-shift --method knorm", "and a --budget or --kv-memory", "--budget 200"),
        (ASK, "with --file", "--file {long}"),
        (
            "ask -m {seeing} --mmproj {projector} -q Who? -n 4 --image {picture} --image-max-tokens 9999999",
            "--image-max-tokens must be at most",
            "--image-max-tokens 64",
        ),
        (EVAL + "--task niah_single_2", "give --haystack FILE", "--haystack {long}"),
        (EVAL + "--task qa_1", r"give (--squad \S+json)", None),
        (EVAL + "--task qa_2", r"give (--hotpotqa \S+json)", None),
        (EVAL + "--task passkey --min-full-score 101", "from 0 to 100", "--min-full-score 100"),
        (EVAL + "--task passkey --output taken", "Use another --output", "--output free"),
        (BENCH + "--accept 1", "at least 0 and below 1", "--accept 0.5"),
        (BENCH + "--parallel 0", "--parallel", "--parallel 2"),
    ],
)
def test_the_flags_that_a_message_suggests_work(run, words, advice, followed):
    refused = run(words, input="")
    found = re.search(advice, refused.stderr)
    assert refused.returncode != 0 and found, refused.stderr
    added = found[1] if found.groups() else followed
    replaced = [*re.findall(r"(?<!\S)-[a-z-]+", added), *(["--ratio"] if "skim" in words else [])]
    kept = re.sub(rf" ({'|'.join(replaced)}) ('[^']*'|\S+)", "", words)
    result = run(f"{kept} {added}", input="", errors="replace")
    assert result.returncode == 0, result.stderr


def test_every_flag_in_a_message_exists_and_some_test_gives_it(kvsift):
    commands = re.findall(r"^  ([a-z]+)  ", kvsift.run("--help").stdout, re.M)
    known = set(re.findall(FLAG, "".join(kvsift.run(command, "--help").stdout for command in commands)))
    # These give other programs their flags, or list llama-server's.
    sources = [path for folder in ("src", "apps") for path in (kvsift.root / folder).rglob("*.cc")]
    sources = [
        path for path in sources if path.stem not in ("pandoc", "pdf", "stock_flags", "arguments", "llama_flags")
    ]
    messages = [text for path in sources for text in re.findall(r'"([^"\n]* [^"\n]*)"', path.read_text())]
    named = {flag for text in messages if "{" not in text for flag in re.findall(FLAG, text)}
    tests = "".join(path.read_text() for path in (kvsift.root / "tests").rglob("*.py"))
    given = set(re.findall(f'"({FLAG})[",=]', tests)) | set(re.findall(FLAG, (kvsift.root / __file__).read_text()))
    assert len(named) > 30 and named - known == set()
    assert named - given == set()
    assert {name for text in messages for name in re.findall(r"`kvsift ([a-z]+)", text)} <= set(commands)
