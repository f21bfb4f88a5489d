"""GPT-2, SmolVLM and Granite, with their published weights."""

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def real(kvsift):
    return kvsift.root / "build/models/real"


def test_gpt2_matches_stock_and_refuses_to_pass_its_learned_positions(kvsift, real):
    gpt2 = ("-m", real / "gpt2.gguf")
    assert kvsift.json("check", *gpt2, "-f", kvsift.handbook, "--prefill", 200, "-n", 8)["max_relative_error"] <= 1e-3
    days = "Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday, " * 10 + "Monday,"
    result = kvsift.json("run", *gpt2, "-p", days, "-n", 3, "--temp", 0, "--method", "snapkv(16)")
    assert (result["text"], round(result["cache"]["ratio"], 1)) == (" Tuesday, Wednesday", 0.5)
    kvsift.refuses("run", *gpt2, "-p", "Hi", "-c", 2048, saying="learned positions")


@pytest.mark.parametrize(("colour", "ratio"), [("green", 0.25), ("red", 0.5), ("blue", 0.5)])
def test_smolvlm_sees_a_colour_through_a_cut_cache(kvsift, real, picture, colour, ratio):
    model = ("-m", real / "smolvlm.gguf", "--mmproj", real / "smolvlm-mmproj.gguf")
    size = ("--method", "elastic", "--ratio", ratio, "--min-tokens", 0)
    result = kvsift.json("ask", *model, "--image", picture(colour=colour), "-q", "What colour is the circle?", *size)
    assert colour in result["answers"][0]["text"].lower()
    assert result["cache"]["ratio"] == pytest.approx(ratio, abs=0.02)


def test_granite_answers_from_29k_tokens_in_memory_and_in_50_mib(kvsift, tmp_path):
    """Both answers go on from one file, so the text is read once."""
    saved, model = tmp_path / "book.kvs", ("-m", kvsift.granite, "-t", 2)
    book = kvsift.data / "time-machine.txt"
    question = ("-q", "What is the name of the little woman whom the Time Traveller saves from drowning?", "-n", 24)
    limited = ("--kv-memory", "50MiB")
    read = kvsift.json("compress", *model, "-f", book, "-o", saved, *limited)
    assert read["cache"]["tokens_seen"] == 29_235
    assert read["cache"]["peak_bytes"] <= 50 << 20
    small, large = (
        kvsift.json("ask", *model, "--cache", saved, *question, "--kv-memory", n) for n in ("50MiB", "2GiB")
    )
    assert small["cache"]["peak_bytes"] <= 50 << 20 < 700 << 20 < small["cache"]["disk_bytes"]
    assert large["cache"]["bytes"] > 700 << 20
    assert "Weena" in small["answers"][0]["text"] == large["answers"][0]["text"]


def test_a_method_is_said_to_lose_most_facts_where_it_does(kvsift, tmp_path):
    """The trials of `make quality`, for methods on both sides of the line."""
    model = ("-m", kvsift.demo, "-t", 2, "-f", kvsift.handbook, "--chunk", 0)
    trials = ("--task", "niah_multikey_1", "--length", 2200, "--samples", 9, "--questions", 4, "-n", 10)
    methods = ("--method", "snapkv,knorm,streamingllm,kvzip", "--ratio", "0.5,0.75", "--no-baselines")
    report = kvsift.json("eval", *model, *trials, *methods, "-o", tmp_path)
    full, *rows = (row for row in report["rows"] if row["task"] == "mean")
    assert (full["method"], len(rows)) == ("none", 8)
    for row in rows:
        size = ("--method", row["method"], *row["size"].split(), "--chunk", 0)
        told = kvsift.json("ask", "-m", kvsift.demo, *size, "-q", "Who?", "-n", 1, input=kvsift.prose(0, 900))
        assert ("lost most facts" in told["cache"]["warning"]) == (row["score"] < full["score"] / 2), row
