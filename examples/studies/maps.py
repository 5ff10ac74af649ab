"""Coverage, length and selection of every map, in linear, logistic and Poisson regression.

    python examples/studies/maps.py [--quick] [--replications N] [--checkpoint DIR]

The logistic and Poisson draws are not from MCMC, but from the normal approximation at the maximum
likelihood fit. They reach `immerse` as a dict of samples.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from _shared import INDEPENDENT, SIGNALS, cell, luck, run, show, six_settings, worst

from numpyro_immersion.penalties import BY_NAME
from numpyro_immersion.studies import Pipeline, Setting

DRAWS = 399


@dataclass(frozen=True)
class InPairs:
    """A map under which neighbouring columns enter and leave in pairs."""

    penalty: str

    def __call__(self, data):
        groups = np.arange(len(data.beta)) // 2
        return Pipeline(self.penalty, draws=DRAWS, options={"groups": groups})(data)


def dense(data):
    """The equal-tailed intervals of the draws that every map starts from."""
    trace = data.dense(DRAWS)
    beta = trace["beta"] if data.family else trace["posterior"]["beta"].values[0]
    tail = (1 - data.coverage) / 2
    lower, upper = np.quantile(beta, [tail, 1 - tail], axis=0, method="weibull")
    return pd.DataFrame({"lower": lower, "upper": upper})


def main():
    settings = six_settings() | {
        "logistic": Setting(INDEPENDENT, np.divide(SIGNALS, 2), "logistic"),
        "Poisson": Setting(INDEPENDENT, np.divide(SIGNALS, 5), "poisson", intercept=0.5),
    }
    maps = {name: Pipeline(name, draws=DRAWS) for name in BY_NAME}
    maps["lasso, in pairs"] = InPairs("lasso")
    methods = maps | {"dense": dense}
    study = run("maps", __doc__, settings, methods, 1000, 2, reference="dense")
    print(
        f"Each fit has {DRAWS} draws. The logistic and Poisson draws are the normal approximation "
        "at the maximum likelihood fit. 'dense' is the equal-tailed interval of the dense draws."
    )

    def table(title, names, entry):
        rows = [[m, *(entry(setting=s, procedure=m) for s in settings)] for m in names]
        show(title, ["map", *settings], rows)

    def of(variable, **fixed):
        return lambda **where: cell(study, variable, **fixed, **where)

    table("Coverage of the worst coefficient", methods, lambda **where: worst(study, **where))
    luck(study, 20)
    table("Length over dense: signals", maps, of("relative_length", subset="signals"))
    table("Length over dense: zeros", maps, of("relative_length", subset="zeros"))
    table("Share of signals selected", maps, of("mean_selected", subset="signals"))
    table("Mean inclusion of zeros", maps, of("mean_inclusion", subset="zeros"))
    table("False share of the selected", maps, of("false_share"))


if __name__ == "__main__":
    main()
