"""The recipe of a projection as JSON, so that a saved result can be projected again."""

from dataclasses import asdict
from typing import Any

import numpy as np

from ..penalties import BY_NAME, PenaltyLike, as_map
from ..traces.result import Result
from .blocks import Block
from .projector import Recipe
from .structure import Structure


def describe_recipe(recipe: Recipe, blocks: list[Block]) -> dict[str, Any]:
    mapping: Any = recipe.map
    name = next((name for name, kind in BY_NAME.items() if type(mapping) is kind), None)
    factors, groups, heredity = recipe.structure
    parameters = asdict(mapping) if name else {}
    return {
        "penalty": name,
        "penalty_parameters": {key: np.asarray(value).item() for key, value in parameters.items()},
        "penalty_label": repr(mapping),
        "jumps": mapping.jumps,
        "standardize": recipe.standardize,
        "max_iter": int(recipe.max_iter),
        "factors": factors.tolist(),
        "groups": None if groups is None else groups.tolist(),
        "heredity": heredity,
        "blocks": [[block.gain, block.centre, block.carrier] for block in blocks],
    }


def restore_recipe(result: Result, penalty: PenaltyLike | None) -> tuple[Recipe, list[Block]]:
    saved = result.settings
    if penalty is None and saved["penalty"] is None:
        raise ValueError(
            f"The result was made with your own map, {saved['penalty_label']}, which it cannot "
            "hold. Pass that again as penalty=."
        )
    if penalty is None:
        penalty = BY_NAME[saved["penalty"]](**saved["penalty_parameters"])
    groups = None if saved["groups"] is None else np.array(saved["groups"])
    structure = Structure(np.array(saved["factors"]), groups, saved["heredity"])
    recipe = Recipe(as_map(penalty), structure, saved["standardize"], saved["max_iter"])
    return recipe, [
        Block(stats, *rest) for stats, rest in zip(result.statistics(), saved["blocks"])
    ]
