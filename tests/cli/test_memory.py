"""Memory with the demo model's cache, as the cache counts it and as the system does."""

import pytest

from tools.babbler_model import Babbler
from tools.random_model import Shape

ENTRY_BYTES = 30 * 3 * 64 * 2 * 2  # One token in llama.cpp's f16 cache.


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The demo model's attention, with weights too thin to take any time."""
    shape = Shape(
        layers=30, width=32, feed_forward=32, heads=9, kv_heads=3, head_size=64, vocabulary=2048, context=8192
    )
    return Babbler(shape).save(tmp_path_factory.mktemp("thin") / "model.gguf")


def test_a_ratio_frees_resident_memory(kvsift, model):
    def read(*args):
        return kvsift.json("run", "-m", model, "-f", "-", "-n", 0, *args, input=kvsift.prose(0, 21_500))

    full, cut = read(), read("--method", "adakv(snapkv)", "--ratio", 0.75)
    assert cut["cache"]["tokens_seen"] >= 7000
    assert cut["cache"]["bytes"] <= 0.28 * cut["cache"]["full_bytes"]
    assert full["resident_bytes"] - cut["resident_bytes"] >= 0.72 * cut["cache"]["full_bytes"]


def test_a_budget_keeps_the_peak_flat_while_generating(kvsift, model):
    def run(tokens):
        flags = ["--method", "adakv(snapkv)", "--budget", 512, "--chunk", 512, "-n", tokens, "--ignore-eos", "-s", 1]
        return kvsift.json("run", "-m", model, "-f", "-", *flags, input=kvsift.prose(0, 7800))

    short, long = run(100), run(2000)
    assert long["timings"]["predicted_n"] == 2000
    assert long["cache"]["entries_mean"] == 512
    assert long["cache"]["peak_bytes"] == short["cache"]["peak_bytes"] == pytest.approx(1024 * ENTRY_BYTES, rel=0.15)
    assert long["resident_bytes"] - short["resident_bytes"] < 100 * ENTRY_BYTES


def test_the_context_size_reserves_nothing(kvsift, model):
    small, huge = (kvsift.json("run", "-m", model, "-p", "Hi", "-n", 1, "-c", size) for size in (512, 10**7))
    assert huge["cache"] == small["cache"]
    assert huge["resident_bytes"] - small["resident_bytes"] < 100 * ENTRY_BYTES


@pytest.mark.parametrize(
    ("size", "limit"),
    [
        (["--method", "kvzip", "--budget", 512, "--chunk", 512], 1.15 * 1024 * ENTRY_BYTES),
        (["--method", "kvzip", "--kv-memory", "24MiB"], 24 << 20),
    ],
)
def test_kvzip_replays_within_the_peak(kvsift, model, size, limit):
    command = ["ask", "-m", model, "-f", "-", "-q", "What is the supply boat called?", "-n", 16, *size]
    cache = kvsift.json(*command, input=kvsift.prose(0, 4600))["cache"]
    assert cache["method"].startswith("kvzip")
    assert cache["peak_bytes"] <= limit < cache["full_bytes"]


def test_narrow_keys_free_resident_memory(kvsift, model):
    def read(*args):
        text = kvsift.prose(0, 7800)
        return kvsift.json("run", "-m", model, "-f", "-", "-n", 0, *args, input=text)

    full, cut = read(), read("--method", "think(0.75)")
    assert full["resident_bytes"] - cut["resident_bytes"] >= 0.3 * cut["cache"]["full_bytes"]
