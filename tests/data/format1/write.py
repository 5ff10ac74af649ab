"""How the files here were written. It runs under release 0.1.0 only.

Beside each trace are the table, the mean predictions and the inclusion path that the release gave.
"""

import json
from pathlib import Path

import arviz
import bambi
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC, NUTS

import numpyro_immersion as ni

HERE, rng = Path(__file__).parent, np.random.default_rng(0)
SHORT = {"draws": 25, "chains": 2}

data = pd.DataFrame(rng.normal(1, 1, (90, 3)), columns=list("abc")).round(3)
data["kind"], data["site"] = rng.choice(list("pqr"), 90), np.arange(90) % 3
data["y"] = (data.a + 1.5 * (data.kind == "q") + rng.normal(size=90)).round(3)
data["ill"] = rng.binomial(1, 1 / (1 + np.exp(2 - 2 * data.a)))
data["count"] = rng.poisson(np.exp(0.5 * data.a + data.site / 2))
data.to_csv(HERE / "data.csv", index=False)
wide = rng.normal(size=(20, 30)).round(3)
np.savetxt(HERE / "wide_X.csv", wide, "%.3f", ",")
X, y, site = data[["a", "b", "c"]], data.y, data.site.to_numpy()
predictions = {}


def save(name, trace, *new, **options):
    trace.to_netcdf(HERE / f"{name}.nc")
    pd.DataFrame(ni.summary(trace)).to_csv(HERE / f"{name}.csv")
    mean = ni.predict(trace, *new, **options).mu.mean(["chain", "draw"])
    predictions[name] = mean.values[:5].tolist()


def nuts(model, *arguments):
    mcmc = MCMC(NUTS(model), num_warmup=200, num_samples=50, progress_bar=False)
    mcmc.run(jax.random.key(0), *arguments)
    return mcmc


def logistic(X, y):
    eta = numpyro.sample("alpha", dist.Normal(0, 5))
    eta += X @ numpyro.sample("beta", dist.Normal(0, 5).expand([3]))
    numpyro.sample("y", dist.Bernoulli(logits=eta), obs=y)


def counts(X, site, y=None):
    eta = numpyro.sample("alpha", dist.Normal(0, 5))
    eta += (X - 1) / 2 @ numpyro.sample("beta", dist.Normal(0, 5).expand([3]))
    eta += numpyro.sample("u", dist.Normal().expand([3]))[site]
    numpyro.sample("y", dist.Poisson(jax.numpy.exp(eta)), obs=y)


def by_site(X, site, y):
    beta = numpyro.sample("beta", dist.Normal(0, 5).expand([3, 3]))
    mean = numpyro.sample("alpha", dist.Normal(0, 5).expand([3]))[site] + (X * beta[site]).sum(1)
    numpyro.sample("y", dist.Normal(mean, numpyro.sample("sigma", dist.HalfNormal(2))), obs=y)


dense = ni.sample_conjugate(X, y, **SHORT)
save("dense", dense, X)
save("mcp_cv", ni.immerse(dense, X, penalty="mcp", lam="cv", keep="b", log_likelihood=True), X)
save("robust", ni.immerse(ni.sample_conjugate(X, y, robust=True, **SHORT), X), X)
factors = data[["a", "kind", "b"]]
save("factors", ni.immerse(ni.sample_conjugate(factors, y, **SHORT), factors), factors)
response = 3 * wide[:, 0] + rng.normal(size=20)
save("wide", ni.immerse(ni.sample_conjugate(wide, response, **SHORT), wide), wide)
save("horseshoe", ni.baselines.horseshoe(X, y, **SHORT), X)
save("bootstrap", ni.baselines.bootstrap_lasso(X, y, **SHORT), X)

statistics = ni.sufficient_stats(factors, y, folds=3)
statistics.save(HERE / "statistics.nc")
save("from_statistics", ni.immerse(ni.sample_conjugate(statistics, **SHORT), statistics), factors)

save("logistic", ni.immerse(nuts(logistic, X.values, data.ill.values), X), X)
mcmc = nuts(counts, X.values, site, data["count"].values)
save("numpyro", ni.immerse(mcmc), model=counts, model_args=(X.values, site))
save("groups", ni.immerse(nuts(by_site, X.values, site, y.values)), X.values, index=site)

model = bambi.Model("y ~ a * kind + b + (1 | site)", data)
trace = model.fit(25, 300, chains=2, cores=1, random_seed=0, progressbar=False)
save("bambi", ni.immerse(trace, model=model), data, model=model)

(HERE / "predictions.json").write_text(json.dumps(predictions, indent=1) + "\n")

paths = {}
for file in sorted(HERE.glob("*.nc")):
    if file.stem not in ("statistics", "dense", "horseshoe", "bootstrap"):
        path = ni.inclusion_path(arviz.from_netcdf(file), [0.5, 0.1])
        paths[file.stem] = [value for a in path.values() for value in a.values.ravel().tolist()]
(HERE / "paths.json").write_text(json.dumps(paths) + "\n")
