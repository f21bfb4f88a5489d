import re
import resource

import pytest

MARKUP = """<script>document.title = 'ran'</script><img src=x onerror="document.title = 'ran'"></div> &amp; 🙂 é"""
SIZE = ("--method", "adakv(snapkv)", "--ratio", 0.75)


@pytest.fixture
def saved(kvsift, tmp_path):
    """A document and its cache."""
    document, cache = tmp_path / "document.txt", tmp_path / "document.kvs"
    document.write_text(f"{kvsift.prose(0, 1000)}\n{MARKUP}\n{kvsift.prose(1000, 1000)}")
    kvsift.json("compress", "-m", kvsift.babbler, "-f", document, "-o", cache, *SIZE)
    return document, cache


def test_a_saved_cache_answers_as_the_document_does(kvsift, saved):
    document, cache = saved
    ask = ("ask", "-m", kvsift.babbler, "-q", "Who cooks?", "-q", "When?", "-n", 20)
    read, loaded = kvsift.json(*ask, "-f", document, *SIZE), kvsift.json(*ask, "--cache", cache)
    assert loaded["answers"] == read["answers"]
    assert loaded["timings"]["cache_n"] == read["cache"]["tokens_seen"]
    assert loaded["timings"]["prompt_n"] == read["timings"]["prompt_n"] - read["cache"]["tokens_seen"]
    described = kvsift.json("inspect", cache)
    assert (described["method"], described["cache"]["ratio"]) == ("adakv(snapkv)", read["cache"]["ratio"])


def test_refusals_change_nothing(kvsift, saved, tmp_path):
    document, cache = saved
    before = cache.read_bytes()
    ask = ("ask", "-q", "Who?", "--cache")
    kvsift.refuses(*ask, cache, "-m", kvsift.demo, saying="another model")
    kvsift.refuses(*ask, cache, "-m", kvsift.babbler, "--ratio", 0.5, saying="other settings")
    kvsift.refuses(*ask, document, "-m", kvsift.babbler, saying="not a kvsift cache file")
    kvsift.refuses("inspect", cache, "--html", cache, saying="--html")
    compress = ("compress", "-m", kvsift.babbler, "-f", document, "-o")
    kvsift.refuses(*compress, document, saying="-o")
    kvsift.refuses(*compress, cache, "--method", "finch", saying="question")
    kvsift.refuses(*compress, tmp_path / "missing/out.kvs", saying="cannot write")

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    full = kvsift.run(*compress, cache, preexec_fn=fill_the_disk)
    _estimate, error = full.stderr.splitlines()
    assert (full.returncode, full.stdout, "cannot write" in error) == (1, "", True)
    assert (cache.read_bytes(), sorted(tmp_path.iterdir())) == (before, [cache, document])


def test_a_browser_shows_markup_as_text_and_shades_it(kvsift, saved, browse, tmp_path):
    document, cache = saved
    entries = kvsift.json("inspect", cache, "--html", tmp_path / "page.html")["entries"]
    page = browse(tmp_path / "page.html")
    assert not [tag for tag, attributes in page.tags if tag == "script" or attributes.keys() & {"src", "href"}]
    assert next(text for tag, _, text in page.texts if tag == "title") == "What the cache kept"
    spans = [(attributes, text) for _, attributes, text in page.texts if "title" in attributes]
    assert document.read_text() in "".join(text for _, text in spans)
    shades = {attributes["title"]: attributes["class"] for attributes, _ in spans}
    assert [shades[f"{count} of 4 heads"] for count in (0, 2, 4)] == ["s0", "s5", "s10"]
    cells = [int(text) for tag, _, text in page.texts if tag == "td" and re.fullmatch(r"\d+\s*", text)]
    assert cells == [count for layer in entries for count in layer]
