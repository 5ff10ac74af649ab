"""A digest of a study's parts that is the same in every process, so checkpoints can be matched."""

import dataclasses
import pickle
from collections.abc import Mapping
from functools import partial
from hashlib import sha256
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ..design.tables import as_frame


def fingerprint(value: Any) -> str:
    """A function counts by its code, defaults and closure, and not by the globals that it reads."""
    return sha256(repr(_describe(value, ())).encode()).hexdigest()[:16]


def _describe(value: Any, parents: tuple[int, ...]) -> Any:
    if id(value) in parents:
        return "itself"

    def each(*parts: Any) -> list[Any]:
        return [_describe(part, (*parents, id(value))) for part in parts]

    match value:
        case np.generic():
            return _describe(value.item(), parents)
        case float() if value.is_integer():
            return int(value)
        case None | str() | bytes() | int() | float():
            return value
        case type() | ModuleType():
            return value.__name__
        case list() | tuple() | range():
            return each(*value)
        case set() | frozenset():
            return sorted(map(repr, each(*value)))
        case Mapping():
            return sorted(map(repr, each(*value.items())))
        case partial():
            return each(value.func, value.args, value.keywords)
        case MethodType():
            return each(value.__func__, value.__self__)
        case FunctionType():
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return each(value.__code__, value.__defaults__, value.__kwdefaults__, cells)
        case CodeType():
            return each(value.co_code, value.co_consts, value.co_names)
    kind = type(value).__name__
    if dataclasses.is_dataclass(value):
        return each(kind, {f.name: getattr(value, f.name) for f in dataclasses.fields(value)})
    if (frame := as_frame(value)) is not None:
        levels = [list(getattr(dtype, "categories", [])) for dtype in frame.dtypes]
        return each([(name, frame[name].to_numpy()) for name in frame], levels)
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.dtype.kind not in "fiub":
            return array.astype(str).tolist()
        return array.shape, sha256(array.astype("<f8").tobytes()).hexdigest()
    if hasattr(value, "__wrapped__"):
        return each(value.__wrapped__)
    return each(kind, getattr(value, "__dict__", None) or pickle.dumps(value))
