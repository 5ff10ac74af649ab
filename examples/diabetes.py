"""Which of ten baseline measurements predict the progression of diabetes?"""

import jax
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

import numpyro_immersion as ni


def model(X, y):
    beta = numpyro.sample("beta", dist.Normal(0, 100).expand([X.shape[1]]))
    mean = numpyro.sample("alpha", dist.Normal(150, 50)) + X.to_numpy() @ beta
    numpyro.sample("y", dist.Normal(mean, numpyro.sample("sigma", dist.HalfNormal(100))), obs=y)


X, y = ni.datasets.diabetes()
mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=2000, progress_bar=False)
mcmc.run(jax.random.key(0), (X - X.mean()) / X.std(), y.to_numpy())

sparse = ni.immerse(mcmc)  # for PyMC or Bambi: ni.immerse(idata, model=model)
print(ni.summary(sparse))
