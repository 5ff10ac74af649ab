"""Coverage and selection for each likelihood, with NumPyro's NUTS and `model=`.

    python examples/studies/families.py [--quick] [--replications N] [--only TEXT ...]

There are 300 rows of four AR(0.5) predictors. The first has an effect of 0.4, the second one of
five standard errors, and the others none.
"""

from functools import partial

import jax
import numpy as np
from _command import MarkdownTable, chosen_designs, with_error
from _designs import autoregressive
from _likelihoods import LIKELIHOODS, TRUTH, categorical_model, model
from _samplers import Nuts
from numpyro import handlers

import numpyro_immersion as ni

DRAWS, PILOTS = 100, 3
X = autoregressive(300, 4, 0.5)


def family(name):
    """Its model, where its responses are cut, and the shape of a predictor's coefficients."""
    if name == "categorical":
        return categorical_model, np.inf, (2,)
    return partial(model, LIKELIHOODS[name]), getattr(LIKELIHOODS[name], "limit", np.inf), ()


def study(own_model, limit, shape, count):
    sampler = Nuts(own_model)

    @jax.jit
    def respond(beta, seed):
        truth = TRUTH | {"beta": beta, "intercept": np.zeros(shape)}
        seeded = handlers.seed(handlers.substitute(own_model, truth), jax.random.key(seed))
        return handlers.trace(seeded).get_trace(X.to_numpy())["y"]["value"]

    def analyse(beta, seed):
        y = np.asarray(respond(beta, seed))
        y = y if np.isinf(limit) else y.clip(max=limit)
        return ni.immerse(**sampler(X, y, DRAWS, seed + 10**6), progressbar=False)

    beta = np.zeros((4, *shape))
    beta[0], second = 0.4, np.arange(beta.size).reshape(beta.shape)[1]
    for seed in range(count, count + PILOTS):
        root = analyse(beta, seed).reference["root"].values[0]
        beta[1] = 5 * np.linalg.norm(root[:, second], axis=0)
    covered, selected = [], []
    for seed in range(count):
        result = analyse(beta, seed)
        lower, upper = np.moveaxis(ni.intervals(result)["beta"].values, -1, 0)
        covered.append(((lower <= beta) & (beta <= upper)).ravel())
        selected.append(
            ni.inclusion_probabilities(result)["beta"].values.reshape(4, -1)[:, 0] > 0.5
        )
    return np.array(covered), np.array(selected)


def main():
    table = MarkdownTable("likelihood", "data sets", "worst", "5 errors selected", "zeros selected")
    families = {name: (partial(family, name), 200) for name in [*LIKELIHOODS, "categorical"]}
    for name, described, count in chosen_designs(__doc__, families, quick=["ordinal"]):
        covered, selected = study(*described, count)
        worst = with_error(covered[:, covered.mean(axis=0).argmin()])
        table.row(name, count, worst, selected[:, 1].mean(), selected[:, 2:].mean())


if __name__ == "__main__":
    main()
