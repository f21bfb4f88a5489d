"""Each fault gets one line that names it, nothing on stdout, and the right exit code."""

import resource

import pytest


@pytest.mark.parametrize(
    ("flags", "saying"),
    [
        ("--method snapvk", 'Did you mean "snapkv"?'),
        ("--method knorm(skip_layer=[0])", 'Did you mean "skip_layers"?'),
        ("--method knorm(skip_layers=[30])", "layers are 0 to 29"),
        ("--ratio 1", "below 1"),
        ("--ratio -0.1", "at least 0"),
        ("--ratio nan", "--ratio"),
        ("--ratio half", "--ratio"),
        ("--ratio 0.5 --budget 100", "only one of"),
        ("--budget 100 --kv-memory 1GiB", "only one of"),
        ("--budget 0", "--budget must be"),
        ("--budget -5", "whole number"),
        ("--budget 10 --method snapkv", "cannot hold the 64"),
        ("--method kvzip --budget 3", "cannot hold the 5"),
        ("--method think --ratio 0.5", "set a size already"),
        ("--method composed([think,knorm]) --budget 500", "cannot hold a --budget"),
        ("--method perlayercompression(knorm,[0.5,0.5])", "2 ratios, and the model 30 layers"),
        ("--method kvzap", "needs a side file"),
        ("--method kvgrad", "backward pass"),
        ("--kv-memory lots", "is not a size"),
        ("--kv-memory 1MiB", "too little memory"),
        ("--kv-memory 20MiB --method none", "too little memory"),
        ("--chunk 1.5", "whole number"),
        ("-c 1000", "longer than the context of 1000"),
        ("-ctk q3", "--cache-type-k"),
        ("-t 100000", "threads"),
        ("-ub 0", "micro-batch"),
        ("--top-p 2", "--top-p"),
        ("--temp nan", "--temp"),
        ("--chat-template chatmll2 --frobnicate", "--frobnicate"),
        ("--chat-template lama3", 'Did you mean "llama3"?'),
    ],
)
def test_bad_flags(kvsift, flags, saying):
    kvsift.refuses("ask", "-m", kvsift.demo, "-f", kvsift.handbook, "-q", "Why?", *flags.split(), saying=saying)


@pytest.mark.parametrize(
    ("content", "saying"),
    [
        (b"", "is empty"),
        (b" \r\n\n", "is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0", "binary"),
        ("café".encode("utf-16-le"), "UTF-8"),
        ("one\ncafé au lait".encode("latin-1"), "line 2"),
        (b"word " * 9000, "longer than the context of 8192"),
        (b"a" * 200_000, "longer than the context of 8192"),
        (b"word " * 10_000_000, "longer than the context of 8192"),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_bad_documents(kvsift, tmp_path, content, saying):
    (tmp_path / "document").write_bytes(content)
    kvsift.refuses("ask", "-m", kvsift.demo, "-f", tmp_path / "document", "-q", "Why?", saying=saying)


def test_paths_that_are_no_document(kvsift, tmp_path):
    for path, saying in [(tmp_path, "is empty"), (tmp_path / "a\nb", "No such file"), ("/dev/zero", "binary")]:
        kvsift.refuses("ask", "-m", kvsift.demo, "-f", path, "-q", "Why?", saying=saying)
    for path, saying in [(tmp_path, "directory"), ("/dev/zero", "limit of 64")]:
        kvsift.refuses("run", "-m", kvsift.demo, "-f", path, saying=saying)


def test_bad_models(kvsift, tmp_path):
    whole = kvsift.tiny.read_bytes()
    for length in [4, 100, 1500, len(whole) // 2, len(whole) - 1]:
        (tmp_path / "cut.gguf").write_bytes(whole[:length])
        kvsift.refuses("run", "-m", tmp_path / "cut.gguf", "-p", "Hi", saying="cut off")
    (tmp_path / "alien.gguf").write_bytes(whole.replace(b"llama", b"alien"))
    for model, saying in [
        (tmp_path / "alien.gguf", "alien"),
        (tmp_path / "missing.gguf", "No such file"),
        (tmp_path, "directory"),
        (kvsift.handbook, "not a GGUF"),
        (kvsift.tiny, "no tokeniser"),
    ]:
        kvsift.refuses("run", "-m", model, "-p", "Hi", saying=saying)


def test_weights_that_are_not_numbers(kvsift, tmp_path):
    (tmp_path / "nan.gguf").write_bytes(kvsift.tiny.read_bytes()[:-4] + b"\xff" * 4)
    command = ["trace", "-m", tmp_path / "nan.gguf", "--tokens", "-"]
    kvsift.refuses(*command, input='{"context": [1]}', saying="not finite", code=1)


@pytest.mark.parametrize(
    ("tokens", "saying"),
    [
        ("[1]", "expected an object"),
        ('{"context": [1', "not valid JSON"),
        ('{"context": []}', "at least one"),
        ('{"context": 1}', "must be a list"),
        ('{"context": [1.5]}', "not a token id"),
        ('{"context": [-1]}', "not a token id"),
        ('{"context": [4294967297]}', "not a token id"),
        ('{"context": [1e999]}', "too large"),
        ('{"context": [1], "continuation": [256]}', "vocabulary of 256"),
        ('{"context": [1], "questions": [2]}', 'unknown list "questions"'),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_bad_token_files(kvsift, tokens, saying):
    kvsift.refuses("trace", "-m", kvsift.tiny, "--tokens", "-", input=tokens, saying=saying)


def test_missing_arguments(kvsift):
    kvsift.refuses(saying="name a command")
    kvsift.refuses("run", "-m", kvsift.demo, saying="-p TEXT")
    kvsift.refuses("ask", "-m", kvsift.demo, "-f", kvsift.handbook, saying="--question")
    kvsift.refuses("ask", "-m", kvsift.demo, "-f", kvsift.handbook, "-q", " ", saying="question is empty")


def test_too_little_memory_for_the_model(kvsift):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (450 << 20, 450 << 20))

    kvsift.refuses("run", "-m", kvsift.demo_f32, "-p", "Hi", saying="too little memory", code=1, preexec_fn=limit)


def test_numbers_are_decimal_and_a_comma_is_named(kvsift):
    running = ("run", "-m", kvsift.babbler, "-p", "Once", "--ignore-eos")
    assert kvsift.json(*running, "-n", "010")["timings"]["predicted_n"] == 10
    assert (
        kvsift.run(*running, "-n", 9, "-s", "010", "--top-k", "08").stdout
        == kvsift.run(*running, "-n", 9, "-s", 10, "--top-k", 8).stdout
    )
    kvsift.refuses(*running, "-n", "0x10", saying="whole number")
    for flag in ("--ratio", "--temp"):
        kvsift.refuses(*running, flag, "0,5", saying="has a comma")
    kvsift.refuses("eval", "-m", kvsift.babbler, "--task", "passkey", "--ratio", "0,5", saying="comma")
