import hashlib
import io
import subprocess
import tarfile

import pytest

from tools.fetch_llama import fetch, git, take_git_objects

MODULE = "package/.git/modules/vendor/llama.cpp"


@pytest.fixture
def upstream(tmp_path):
    folder = tmp_path / "upstream"
    folder.mkdir()
    (folder / "file").write_text("pinned")
    for step in (["init"], ["add", "-A"], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All"]):
        git(folder, *step)
    (tmp_path / "copy").mkdir()
    return folder, subprocess.check_output(["git", "-C", folder, "rev-parse", "HEAD"], text=True).strip()


def pack(upstream, path, spoil=lambda content: content):
    """A source package with the repository's objects, and files that must stay in it."""
    files = {f"{MODULE}/{name}": b"no" for name in ("config", "hooks/post-checkout", "objects/../../../../escaped")}
    files["package/vendor/llama.cpp/file"] = b"tampered"
    for object_file in (upstream / ".git/objects").glob("??/*"):
        files[f"{MODULE}/{object_file.relative_to(upstream / '.git')}"] = spoil(object_file.read_bytes())
    with tarfile.open(path, "w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_upstream_comes_first(upstream, tmp_path):
    folder, commit = upstream
    assert fetch(tmp_path / "copy", commit, folder.as_uri()) == folder.as_uri()
    assert (tmp_path / "copy/file").read_text() == "pinned"


def test_only_a_package_s_git_objects_are_taken(upstream, tmp_path):
    folder, commit = upstream
    archive, copy = tmp_path / "package.tar.gz", tmp_path / "copy"
    checksum = pack(folder, archive)
    git(copy, "init")
    with pytest.raises(OSError, match="checksum"):
        take_git_objects(archive, "0" * 64, copy)
    take_git_objects(archive, checksum, copy)
    git(copy, "checkout", commit)
    assert (copy / "file").read_text() == "pinned"
    assert not any(path.read_bytes() == b"no" for path in tmp_path.rglob("*") if path.is_file())


def test_damaged_objects_are_refused(upstream, tmp_path):
    archive = tmp_path / "package.tar.gz"
    checksum = pack(upstream[0], archive, lambda content: content[:-6] + bytes(6))
    git(tmp_path / "copy", "init")
    with pytest.raises(subprocess.CalledProcessError, match="fsck"):
        take_git_objects(archive, checksum, tmp_path / "copy")
