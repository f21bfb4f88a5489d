import inspect
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import kvsift as ks

# kvpress's exports, without its two base classes.
KVPRESS = """AdaKV Block CAM CUR Cap Chunk ChunkKV Compactor Composed CompressionRatioDecoding CriticalAdaKV CriticalKV
    DMS Decoding DuoAttention ExpectedAttention ExpectedAttentionStats FastKVzip Finch KVCompose KVzap KVzip KeyDiff
    KeyRerotation Knorm LUKV LagKV LeverageScore Merging NonCausalAttn ObservedAttention PerLayerCompression
    PrefillDecoding PyramidKV QFilter Random RestoreKV SimLayerKV SnapKV StreamingLLM TOVA ThinK"""


def test_every_method_has_a_class_with_kvpresss_name(kvsift):
    assert {f"{name}Press" for name in KVPRESS.split()} <= set(ks.presses.__all__)
    classes = {name.lower().removesuffix("press"): getattr(ks, name) for name in ks.presses.__all__}
    for method in kvsift.json("methods")["methods"]:
        names = {parameter["name"] for parameter in method["parameters"]}
        assert inspect.signature(classes.pop(method["name"])).parameters.keys() == names | {"compression_ratio"}
    assert not classes


def test_a_press_is_an_expression_with_attributes():
    inner = ks.SnapKVPress(compression_ratio=np.float64(0.5), window_size=np.int64(8), pool="max")
    press = ks.ComposedPress([ks.AdaKVPress(inner), "keydiff(compression_ratio=0.1)"])
    assert str(inner) == 'snapkv(compression_ratio=0.5, window_size=8, pool="max")'
    assert (inner.window_size, inner.kernel_size) == (8, 5)
    inner.compression_ratio = 0.25
    assert "adakv(press=snapkv(compression_ratio=0.25," in str(press)
    assert pickle.loads(pickle.dumps(press)) == press != inner
    assert str(ks.KnormPress(skip_layers=range(2), repeat=False)) == "knorm(skip_layers=[0, 1], repeat=false)"
    assert str(ks.QFilterPress(file=Path('a"), b.json'))) == """qfilter(file='a"), b.json')"""


def test_a_bad_argument_is_refused_at_once():
    press = ks.SnapKVPress(window_size=8)
    for error, words, call in [
        (TypeError, "unexpected keyword argument 'window'", lambda: ks.SnapKVPress(window=8)),
        (TypeError, "too many positional", lambda: ks.SnapKVPress(0.5)),
        (TypeError, "missing a required argument: 'press'", lambda: ks.AdaKVPress()),
        (ValueError, "must be odd", lambda: ks.SnapKVPress(kernel_size=4)),
        (ValueError, "compression_ratio", lambda: ks.SnapKVPress(compression_ratio=1)),
        (ValueError, "window_size", lambda: setattr(press, "window_size", 0)),
        (AttributeError, "has only", lambda: setattr(press, "ratio", 0.5)),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert press == ks.SnapKVPress(window_size=8)


def test_a_press_keeps_what_kvpresss_does(kvsift):
    case = json.loads((kvsift.root / "tests/parity/cases/knorm.json").read_text())
    press = ks.KnormPress(compression_ratio=float(case["args"][1]))
    session = ks.Session(ks.Model(kvsift.tiny), press, compat="kvpress", key_type="f32", value_type="f32")
    session.read(case["tokens"]["context"])
    session.append(case["tokens"]["question"])
    assert session.kept_map().kept == case["kept"]


def test_the_pipeline_answers_as_the_command_does(kvsift, model, text):
    def answers(*flags):
        result = kvsift.json("ask", "-m", kvsift.babbler, "-t", 2, "-f", "-", *flags, input=text)
        return [answer["text"] for answer in result["answers"]]

    pipe = ks.pipeline("kv-press-text-generation", model=model)
    assert pipe(text, question="Who?") == {"answer": answers("-q", "Who?", "-n", 50, "--method", "none")[0]}
    press = ks.SnapKVPress(compression_ratio=0.8)
    flags = ["-q", "Who?", "-q", "Why?", "-n", 9, "--method", "snapkv", "--ratio", 0.8, "--answer-prefix", "It"]
    result = pipe(context=text, questions=["Who?", "Why?"], press=press, max_new_tokens=9, answer_prefix="It")
    assert result == {"answers": answers(*flags)}
    with pytest.raises(ValueError, match="either question or questions"):
        pipe(text)
