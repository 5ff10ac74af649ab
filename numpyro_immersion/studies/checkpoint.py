"""The folder that lets a study resume: one file says which study, and one holds each data set."""

import json
import os
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import joblib
import numpy as np
from joblib.hashing import NumpyHasher

from ..errors import listing
from .scoring import Outcome, Record, Score

type Key = tuple[str, int]  # a setting and a replication


class _Hasher(NumpyHasher):
    """`joblib.hash`, which would know a function only by its name, and refuse a lambda."""

    def reducer_override(self, value: Any) -> Any:
        parts: list[Any]
        match value:
            case FunctionType():
                cells = [cell.cell_contents for cell in value.__closure__ or ()]
                parts = [value.__code__, value.__defaults__, value.__kwdefaults__, cells]
            case CodeType():
                parts = [value.co_code, value.co_consts, value.co_names]
            case ModuleType():
                parts = [value.__name__]
            case frozenset():
                parts = sorted(map(repr, value))
            case _:
                return NotImplemented
        return list, (), None, iter(parts)


def digest(value: Any) -> str:
    """A function counts by its code, defaults and closure, and not by the globals that it reads."""
    return _Hasher().hash(value)


class Checkpoint:
    """The finished replications. With a folder, each is on disk as soon as it is added."""

    def __init__(self, folder: str | os.PathLike | None, identity: dict[str, Any]) -> None:
        self.folder = None if folder is None else Path(folder)
        self.records: dict[Key, Record] = {}
        if self.folder is None:
            return
        _claim(self.folder, {part: digest(value) for part, value in identity.items()})
        for path in self.folder.glob("set-*.json"):
            try:
                setting, number, record = json.loads(path.read_text())
                self.records[setting, number] = {k: _outcome(*v) for k, v in record.items()}
            except (ValueError, TypeError) as error:
                raise ValueError(f"{path} is damaged. Delete it and run again.") from error

    def add(self, key: Key, record: Record) -> None:
        self.records[key] = record
        if self.folder:
            _write(self.folder / f"set-{joblib.hash(key[0])}-{key[1]}.json", [*key, record])


def _claim(folder: Path, identity: dict[str, str]) -> None:
    """Make the folder this study's own, unless it holds anything else."""
    path = folder / "study.json"
    if path.exists():
        saved = json.loads(path.read_text())
        if changed := [key for key in saved | identity if saved.get(key) != identity.get(key)]:
            raise ValueError(
                f"{folder} belongs to a different study, which differs in {listing(changed)}. "
                "Choose another folder, or delete this one to start again."
            )
    elif folder.is_file() or any(folder.glob("*")):
        raise ValueError(f"{folder} is not the checkpoint of a study. Name a new or empty folder.")
    else:
        folder.mkdir(parents=True, exist_ok=True)
        _write(path, identity)


def _write(path: Path, content: Any) -> None:
    """By way of another name, so that an interruption leaves no part of a file."""
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(content, default=np.ndarray.tolist))
    partial.replace(path)


def _outcome(scores: dict[str, list], seconds: float, failure: str | None) -> Outcome:
    read = {label: Score(np.array(values), *rest) for label, (values, *rest) in scores.items()}
    return Outcome(read, seconds, failure)
