"""The file that lets a study resume: one line for its identity, then one for each data set."""

import json
import os
from base64 import b64decode, b64encode
from pathlib import Path

import numpy as np

from ..errors import listing
from .scoring import Outcome, Record, Score

FORMAT = "numpyro_immersion study 1"

Key = tuple[str, int]  # a setting and a replication


class Checkpoint:
    """The finished replications. With a path, each is on disk as soon as it is added."""

    def __init__(self, path: str | os.PathLike | None, identity: dict[str, str]) -> None:
        self.path = None if path is None else Path(path)
        self.records: dict[Key, Record] = {}
        if self.path is None:
            return
        if self.path.is_dir():
            raise ValueError(f"checkpoint must name a file, but {self.path} is a folder.")
        if self.path.exists() and self.path.stat().st_size:
            self._load(self.path, identity)
        else:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._append({"format": FORMAT, "study": identity})

    def add(self, key: Key, record: Record) -> None:
        self.records[key] = record
        if self.path:
            self._append([*key, {name: _encode(outcome) for name, outcome in record.items()}])

    def _append(self, entry: object) -> None:
        assert self.path
        with self.path.open("ab") as file:
            file.write(json.dumps(entry).encode() + b"\n")

    def _load(self, path: Path, identity: dict[str, str]) -> None:
        with path.open("rb") as file:
            header = file.readline(2**24)
            if not (header.startswith(f'{{"format": "{FORMAT}"'.encode()) and header[-1:] == b"\n"):
                raise ValueError(f"{path} is not the checkpoint of a study. Choose another file.")
            saved = json.loads(header)["study"]
            if changed := [key for key in saved | identity if saved.get(key) != identity.get(key)]:
                raise ValueError(
                    f"{path} belongs to a different study, which differs in {listing(changed)}. "
                    "Choose another file, or delete this one to start again."
                )
            end = len(header)
            for number, line in enumerate(file, 2):
                if not line.endswith(b"\n"):
                    break
                try:
                    setting, replication, record = json.loads(line)
                    self.records[setting, replication] = {k: _decode(v) for k, v in record.items()}
                except (ValueError, TypeError) as error:
                    raise ValueError(
                        f"Line {number} of {path} is damaged. Delete that line and run again."
                    ) from error
                end += len(line)
        # An interruption in the middle of a write leaves part of a line.
        if end < path.stat().st_size:
            os.truncate(path, end)


def _encode(outcome: Outcome) -> list:
    scores = {
        label: [b64encode(score.coefficients.astype("<f8").tobytes()).decode(), *score[1:]]
        for label, score in outcome.scores.items()
    }
    return [scores, *outcome[1:]]


def _decode(saved: list) -> Outcome:
    scores = {
        label: Score(np.frombuffer(b64decode(values), "<f8").reshape(4, -1), *rest)
        for label, (values, *rest) in saved[0].items()
    }
    return Outcome(scores, *saved[1:])
