import base64
import io
import json
import re

import pytest
from PIL import Image

ASK = ("-q", "What is it?", "-n", 12)


@pytest.mark.parametrize("family", ["qwen2 llava", "qwen2vl qwen2vl"])
def test_elastic_holds_half_the_bytes(kvsift, picture, family):
    model, projector = family.split()
    flags = ["-m", kvsift.family(model), "--mmproj", kvsift.family(f"{projector}-mmproj"), *ASK]
    flags += ["--image", picture(size=(840, 840)), "--image", picture("blue.png", "blue", (840, 840))]
    full = kvsift.json("ask", *flags, "--method", "none")["cache"]
    half = kvsift.json("ask", *flags, "--method", "elastic", "--ratio", 0.5)["cache"]
    assert full["entries_mean"] > 1100
    # Its notes take 12 bytes beside the 136 of this model's small entries, and pages are rounded up.
    assert 0.5 <= half["bytes"] / full["bytes"] <= 0.5 * 148 / 136 + 32 / 1100


def test_every_format_gives_the_same_answer_and_another_picture_does_not(kvsift, seeing, picture):
    def answer(path):
        return kvsift.answers(kvsift.json("ask", *seeing, "--image", path, *ASK, "--method", "none"))

    expected = answer(picture())
    assert [answer(picture(name)) for name in ("a.BMP", "a.gif")] == [expected] * 2
    assert answer(picture(colour="black")) != expected
    for path in (picture("a.jpg"), picture("b.jpg", progressive=True), picture(size=(1, 1)), picture(size=(2, 400))):
        assert answer(path)[0]["text"]


def test_a_bad_image_is_refused_by_cause(kvsift, seeing, picture, tmp_path):
    def refuses(path, saying):
        kvsift.refuses("ask", *seeing, "--image", path, *ASK, saying=saying)

    for path in map(picture, ["a.png", "a.jpg", "a.gif", "a.bmp"]):
        path.write_bytes(path.read_bytes()[:-200])
        refuses(path, "cut off")
    whole = picture().read_bytes()
    (tmp_path / "garbled.png").write_bytes(whole[:41] + bytes(200) + whole[241:])
    refuses(tmp_path / "garbled.png", "damaged")
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    refuses(tmp_path / "huge.png", "9000 x 9000 pixels, which is too large")
    refuses(picture("a.webp"), "not a PNG, JPEG, GIF or BMP")
    refuses(tmp_path / "missing.png", "missing.png")
    kvsift.refuses("ask", "-m", kvsift.babbler, "--image", picture(), *ASK, saying="--mmproj")
    kvsift.refuses("ask", "-m", kvsift.family("alibi"), *seeing[2:], "--image", picture(), *ASK, saying="another model")


def test_a_browser_shows_the_kept_patches_on_the_picture(kvsift, seeing, picture, browse, tmp_path):
    cache = tmp_path / "picture.kvs"
    kvsift.json("compress", *seeing, "--image", picture(), "-o", cache, "--method", "local", "--ratio", 0.5)
    kvsift.json("inspect", cache, "--html", tmp_path / "page.html")
    page = browse(tmp_path / "page.html", f"--screenshot={tmp_path / 'screen.png'}")
    (source,) = [attributes["src"] for tag, attributes in page.tags if tag == "img"]
    shown = Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2])))
    assert [shown.getpixel(at) for at in [(0, 0), (shown.width // 2, shown.height // 2)]] == [
        (255, 255, 255),
        (255, 0, 0),
    ]
    veils = [attributes["class"] for tag, attributes in page.tags if tag == "i"]
    # local keeps the newest, which are the lower rows.
    assert (len(veils), set(veils[:60]), set(veils[-60:])) == (15 * 11, {"v0"}, {"v10"})
    colours = {colour for _, colour in Image.open(tmp_path / "screen.png").convert("RGB").getcolors(1 << 20)}
    assert (255, 0, 0) in colours
    assert colours & {(25, 0, 0), (26, 0, 0)}


def test_a_chat_keeps_its_picture_through_a_file(kvsift, seeing, picture, tmp_path):
    def chat(*lines, flags=()):
        words = ("-n", 12, "--temp", 0, "--grammar", "root ::= [a-z ] root", "--method", "elastic")
        result = kvsift.run("chat", *seeing, *words, *flags, input="\n".join(lines) + "\n")
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines(), result.stderr

    saved = tmp_path / "chat.kvs"
    answers, _ = chat(f"/image {picture()}", "What is it?", f"/save {saved}", "Why?")
    assert chat("What is it?", flags=("--image", picture()))[0] == answers[:1]
    picture().unlink()
    resumed, notes = chat(f"/load {saved}", "Why?", "/stats")
    assert resumed == answers[1:]
    assert int(re.search(r"reused (\d+)", notes)[1]) > 165


def test_eval_takes_an_image_for_each_sample(kvsift, seeing, picture, tmp_path):
    lines = [{"image": picture(f"{colour}.png", colour).name, "question": "What is it?"} for colour in ("red", "blue")]
    data = tmp_path / "data.jsonl"
    data.write_text("\n".join(map(json.dumps, lines)))
    flags = ("eval", *seeing, "--data", data, "--method", "elastic,kvzip", "--ratio", 0.5, "-n", 4)
    rows = {row["method"]: row for row in kvsift.json(*flags)["rows"]}
    assert (rows["elastic"]["contexts"], rows["elastic"]["tokens"] > 165) == (2, True)
    assert rows["kvzip"]["removed"] == pytest.approx(0.5, abs=0.01)
    (tmp_path / "blue.png").unlink()
    kvsift.refuses(*flags, saying="line 2")
