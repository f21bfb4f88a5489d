import os
import signal
import stat
import subprocess
from pathlib import Path

import pytest


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def compress(kvsift, output):
    return "compress", "-m", kvsift.babbler, "-f", kvsift.handbook, "-c", 16384, "-o", output


@pytest.mark.parametrize("bits", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode_and_a_link_its_place(kvsift, tmp_path, bits):
    (tmp_path / "link").symlink_to("target")
    kvsift.json(*compress(kvsift, tmp_path / "link"))
    (tmp_path / "target").write_text("Old.")
    (tmp_path / "target").chmod(bits)
    kvsift.json(*compress(kvsift, tmp_path / "link"))
    assert (tmp_path / "link").is_symlink()
    assert mode(tmp_path / "target") == bits
    assert kvsift.json("inspect", tmp_path / "target")["kind"] == "document"


def test_ctrl_c_during_a_write_leaves_nothing(kvsift, tmp_path):
    for _ in range(20):
        (tmp_path / "out").write_text("Old.")
        with subprocess.Popen(
            kvsift.command(*compress(kvsift, tmp_path / "out")), stderr=subprocess.DEVNULL
        ) as process:
            was_writing = kvsift.freeze_while_writing(process, tmp_path, lambda: process.poll() is not None)
            process.send_signal(signal.SIGINT)
            process.send_signal(signal.SIGCONT)
        if was_writing and (tmp_path / "out").read_bytes() == b"Old.":
            break
    assert (process.returncode, (tmp_path / "out").read_bytes()) == (130, b"Old.")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_every_folder_that_it_makes_is_the_owners_alone(kvsift, monkeypatch):
    home = Path(os.environ["XDG_CACHE_HOME"])
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))
    asking = ("ask", "-m", kvsift.babbler, "-q", "Who?", "-n", 1, "--spill-dir", home / "a/b")
    (home / "a.txt").write_text(kvsift.prose(0, 3000))
    kvsift.json(*asking, "-f", home / "a.txt")
    kvsift.json("eval", "-m", kvsift.babbler, "--task", "passkey", "--length", 300, "--samples", 1, "-o", home / "c/d")
    folders = [path for path in home.rglob("*") if path.is_dir()]
    assert Path("cache/kvsift/documents") in [path.relative_to(home) for path in folders]
    assert {mode(path) for path in folders} == {0o700}
