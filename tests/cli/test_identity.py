"""A cache is reused only by the model that made it."""

import os
import shutil
import time
from pathlib import Path

import gguf
import pytest


def change_late_weights(path):
    tensor = max(gguf.GGUFReader(path, "r+").tensors, key=lambda each: ("attn" in each.name, each.n_bytes))
    assert tensor.n_bytes > 4096
    tensor.data.reshape(-1).view("uint8")[-2] ^= 1


def change_field(path, suffix, change):
    (field,) = (field for name, field in gguf.GGUFReader(path, "r+").fields.items() if name.endswith(suffix))
    field.parts[field.data[0]][0] = change(field.parts[field.data[0]][0])


def change_epsilon(path):
    change_field(path, "layer_norm_rms_epsilon", lambda epsilon: 1000 * epsilon)


@pytest.fixture
def text(kvsift, tmp_path):
    (tmp_path / "a.txt").write_text(kvsift.prose(0, 300))
    return "-f", tmp_path / "a.txt"


def reuses(kvsift, model, text):
    return kvsift.json("ask", "-m", model, *text, "-q", "Who?", "-n", 1)["timings"].get("cache_n", 0) > 0


@pytest.mark.parametrize("change", [change_late_weights, change_epsilon])
def test_a_changed_model_reads_again_and_refuses_a_named_cache(kvsift, tmp_path, text, change):
    model, saved = shutil.copy(kvsift.babbler, tmp_path), tmp_path / "a.kvs"
    kvsift.json("compress", "-m", model, *text, "-o", saved)
    assert [reuses(kvsift, each, text) for each in (kvsift.babbler, model)] == [False, True]
    change(model)
    assert not reuses(kvsift, model, text)
    kvsift.refuses("ask", "-m", model, "--cache", saved, "-q", "Who?", saying="made with another model")


def test_a_new_name_changes_nothing(kvsift, tmp_path, text):
    model = shutil.copy(kvsift.babbler, tmp_path)
    change_field(model, "general.name", lambda letter: letter ^ 1)
    assert [reuses(kvsift, each, text) for each in (kvsift.babbler, model)] == [False, True]


def test_a_large_model_is_hashed_once_and_again_after_any_write(kvsift, tmp_path, text):
    model = shutil.copy(kvsift.demo, tmp_path)
    time.sleep(3.1)
    assert not reuses(kvsift, model, text)
    (memo,) = Path(os.environ["XDG_CACHE_HOME"], "kvsift/fingerprints").iterdir()
    written = memo.stat().st_mtime_ns
    assert reuses(kvsift, model, text)
    assert memo.stat().st_mtime_ns == written
    times = os.stat(model)
    change_late_weights(model)
    os.utime(model, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert not reuses(kvsift, model, text)
