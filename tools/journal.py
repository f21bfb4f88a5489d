"""Keeps a benchmark's results as they come, so that a run can be stopped and go on later."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

Record = dict[str, Any]


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        # A kill may have left half a line.
        lines = [line for line in path.read_text().splitlines(keepends=True) if line.endswith("\n")]
        with path.open("r+") as file:
            file.truncate(len("".join(lines).encode()))
        self._records: list[Record] = [json.loads(line) for line in lines]

    def once(self, key: Record, measure: Callable[[], Record]) -> Record:
        """The record that has this key, which is measured only if there is none yet."""
        record = next((record for record in self._records if key.items() <= record.items()), None)
        if record is None:
            record = key | measure()
            with self._path.open("a") as file:
                print(json.dumps(record), file=file)
            self._records.append(record)
        return record
