"""The likelihoods. Each is one small class, and is listed here."""

from ..errors import listing
from .base import Family, Given, Law
from .categories import Categorical, Ordinal
from .censored import CensoredNormal, Exponential, Weibull
from .continuous import Beta, Gamma, Gaussian, LogNormal, StudentT
from .counts import Bernoulli, Binomial, NegativeBinomial, Poisson
from .zeros import WITH_ZEROS

__all__ = ["FAMILIES", "GAUSSIAN", "Family", "Given", "Law", "as_family"]

_KINDS: list[type[Family]] = [
    *(Gaussian, StudentT, LogNormal, Gamma, Beta),
    *(Bernoulli, Binomial, Poisson, NegativeBinomial),
    *WITH_ZEROS,
    *(Ordinal, Categorical, CensoredNormal, Weibull, Exponential),
]
FAMILIES = {family.name: family for family in _KINDS}
GAUSSIAN = Gaussian("identity")
_SPELLINGS = {name.replace("_", ""): name for name in FAMILIES} | {
    "normal": "gaussian",
    "t": "student_t",
    "logistic": "bernoulli",
    "cumulative": "ordinal",
}


def family_name(name: str) -> str | None:
    """Our spelling of a family's name, if we have that family."""
    return _SPELLINGS.get("".join(filter(str.isalpha, str(name).lower())))


def as_family(name: str, link: str | None = None) -> Family:
    if (known := family_name(name)) is None:
        raise ValueError(
            f"The family {name!r} is not supported. Choose from {listing(FAMILIES, 30)}, or leave "
            "family= and X out to use the draws alone."
        )
    links = FAMILIES[known].links
    if link is not None and link not in links:
        raise ValueError(f"The {known} family takes the links {listing(links)}; got {link!r}.")
    return FAMILIES[known](link or links[0])
