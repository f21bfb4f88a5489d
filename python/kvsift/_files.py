import warnings
from collections.abc import Sequence

from . import _native
from ._calls import Turn, run
from ._options import Path


def read_files(
    *paths: Path, include: str | Sequence[str] = (), exclude: str | Sequence[str] = (), encoding: str = ""
) -> _native.Files:
    """Reads files and folders as -f does, and warns of what it cannot. The patterns are as in .gitignore."""
    included, excluded = ([patterns] if isinstance(patterns, str) else patterns for patterns in (include, exclude))
    files = run(Turn(), lambda watcher: _native.read_files(paths, included, excluded, encoding, watcher))
    for warning in files.warnings:
        warnings.warn(warning, stacklevel=2)
    return files
