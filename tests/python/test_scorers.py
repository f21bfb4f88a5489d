import numpy as np
import pytest

import kvsift as ks


@ks.scorer(skip_layers=[0, 1])
def l2(keys):
    return -np.linalg.norm(keys, axis=-1)


@pytest.fixture(scope="module")
def tiny(kvsift):
    return ks.Model(kvsift.tiny, threads=2)


def kept(model, press, tokens=251, **options):
    session = ks.Session(model, press, **options)
    session.read(np.random.default_rng(1).permutation(256)[:tokens])
    return session.kept_map().kept


def test_l2_keeps_exactly_what_knorm_keeps_on_the_demo_model(kvsift):
    model = ks.Model(kvsift.demo, threads=1)
    ours, theirs = (ks.Document(model, kvsift.prose(0, 1500), press, ratio=0.7) for press in (l2(), "knorm"))
    assert ours.kept_map().kept == theirs.kept_map().kept
    assert ours.stats.ratio > 0.6


@pytest.mark.parametrize("size", [{"ratio": 0.7}, {"budget": 90, "chunk": 50}, {"kv_memory": 150_000}])
@pytest.mark.parametrize(
    "form",
    ["{}", "adakv({})", "chunk({}, 60)", "chunkkv({})", "block({}, 16)", "merging({})", "composed([{}, keydiff])"],
)
def test_it_does_so_with_any_size_and_wrapper(tiny, form, size):
    ours, theirs = (form.format(f"{name}(skip_layers=[])") for name in ("l2", "knorm"))
    assert kept(tiny, ours, **size) == kept(tiny, theirs, **size) != kept(tiny, "none")


def test_the_signals_are_what_the_docs_say(tiny):
    heads = []

    @ks.scorer(window=300)
    def spy(keys, values, queries, attention, mass, tokens, positions, tokens_seen, layer, head):
        heads.append(locals())
        return tokens

    assert kept(tiny, spy(), 200, ratio=0.5, key_type="f32")[2][1] == list(range(100, 200))
    assert {(one["layer"], one["head"]) for one in heads} == {(layer, head) for layer in range(3) for head in (0, 1)}
    for one in heads:
        assert one["keys"].shape == one["values"].shape == (200, 32)
        assert one["tokens"].tolist() == one["positions"].tolist() == list(range(one["tokens_seen"]))
        logits = np.einsum("tgc,ec->gte", one["queries"], one["keys"]) / np.sqrt(32)
        weights = np.tril(np.exp(logits - logits.max(axis=-1, keepdims=True)))
        weights /= weights.sum(axis=-1, keepdims=True)
        assert np.allclose(one["attention"], weights.mean(axis=(0, 1)), rtol=0.02, atol=1e-5)
        assert np.allclose(one["mass"], weights.sum(axis=1).mean(axis=0), rtol=0.02, atol=2e-3)


def test_parameters_protections_and_odd_scores(tiny):
    @ks.scorer(sinks=2)
    def every(tokens, step=10):
        assert type(step) is int
        return np.where(tokens % step == 0, np.inf, np.nan)

    assert kept(tiny, every(step=50, recent=1), budget=8, chunk=0)[0][0] == [0, 1, 50, 100, 150, 200, 249, 250]
    assert set(range(0, 251, 10)) < set(kept(tiny, "chunkkv(every, 1)", budget=40, chunk=0)[0][0])


@pytest.mark.parametrize("size", [{"ratio": 0.5}, {"budget": 100}])
def test_an_exception_reaches_the_caller_and_the_session_goes_on(model, text, size):
    faults = []

    @ks.scorer
    def moody(tokens, layer):
        if faults and layer == 1:
            raise faults[0]
        return tokens

    session, document = ks.Session(model, moody(), **size), ks.Document(model, text, moody(), **size)
    faults.append(ZeroDivisionError("as planned"))
    calls = [lambda: session.read(text), lambda: document.ask("Who?"), lambda: list(document.stream("Who?"))]
    for call in calls + ([lambda: session.generate(ignore_eos=True)] if "budget" in size else []):
        with pytest.raises(ZeroDivisionError) as caught:
            call()
        assert caught.value is faults[0]
    assert session.stats.ratio < 0.5
    faults.clear()
    session.read(text)
    assert len(session.generate(max_tokens=30, ignore_eos=True).tokens) == 30
    assert session.stats.ratio > 0.45
    fresh = ks.Document(model, text, moody(), **size)
    assert document.ask("Who?", max_tokens=9).text == fresh.ask("Who?", max_tokens=9).text


def test_a_faulty_scorer_is_named_so(tiny):
    for error, words, function in [
        (ks.Error, r"shape \(251,\).*shape \(251, 32\)", lambda keys: keys),
        (ks.Error, "gave object", lambda keys: None),
        (ks.Error, "cannot run a model", lambda keys: kept(tiny, "none")),
        (TypeError, "kees needs a number", lambda kees: kees),
        (ValueError, 'parameter "sinks"', lambda keys, sinks=1: keys),
    ]:
        with pytest.raises(error, match=words):
            kept(tiny, ks.scorer(function, name="faulty")())
    for name, words in [("Snap_KV", "built-in"), ("<lambda>", "must be a letter"), ("", "must be a letter")]:
        with pytest.raises(ValueError, match=words):
            ks.scorer(lambda keys: keys, name=name)


def test_it_runs_in_an_evaluation_as_knorm_does_in_the_commands(kvsift, model):
    flags = ["--task", "kl", "--length", 400, "--samples", 2, "--ratio", 0.5, "--no-baselines", "-f", kvsift.handbook]
    expected = kvsift.json("eval", "-m", kvsift.babbler, "-t", 2, "--method", "adakv(knorm(skip_layers=[]))", *flags)
    press = ks.AdaKVPress(l2(skip_layers=[]))
    options = {"tasks": ["kl"], "lengths": [400], "samples": 2, "ratios": [0.5], "baselines": False}
    report = ks.evaluate(model, methods=[press], haystack=ks.read_text(kvsift.handbook), **options)
    assert [row["score"] for row in report.rows] == [row["score"] for row in expected["rows"]]
    assert report.rows[-1]["method"] == str(press) in str(report)
    assert report.rows[-1]["score"] > 0
