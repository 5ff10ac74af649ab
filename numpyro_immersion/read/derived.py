"""Find the posterior's variables that were computed from the dense coefficients."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from ..traces.layout import Layout, by_draw, is_labelled, own_dims, size, spread_draws


def _bystanders(posterior: xr.Dataset, layout: Layout) -> list[str]:
    return [
        str(name)
        for name, variable in posterior.data_vars.items()
        if name not in layout.names and "draw" in variable.dims and variable.size
    ]


def find_derived(posterior: xr.Dataset, layout: Layout, rows: int, spared: list[str]) -> list[str]:
    """Those with a value for each row, and those that the draws show to be functions of the
    coefficients: monotone in one of them, or linear in all on the scale of some link.
    """
    candidates = [name for name in _bystanders(posterior, layout) if name not in spared]
    if not candidates:
        return []
    model = by_draw(posterior, layout.names)
    coefficient_dims = {dim for name in layout.names for dim in own_dims(posterior, name)}
    draws = spread_draws(posterior, 2 * model.shape[1] + 32)
    model = model[draws]
    # Stuck chains repeat draws, and a few distinct ones can be fitted by anything.
    distinct = np.unique(model[:, 0], return_index=True)[1]
    model, draws = model[distinct], draws[distinct]
    orders = {order.tobytes() for order in np.argsort(np.hstack([model, -model])[:24].T)}
    basis = None
    if len(draws) > model.shape[1] + 10:
        basis = np.linalg.qr(model - model.mean(axis=0))[0]

    def is_derived(name: str) -> bool:
        sizes = [posterior.sizes[d] for d in own_dims(posterior, name) if d not in coefficient_dims]
        values = by_draw(posterior, [name], draws)[:, :64]
        values = values[:, np.isfinite(values).all(axis=0) & (np.ptp(values, axis=0) > 0)]
        if (rows in sizes and rows != model.shape[1] - bool(layout.intercept)) or not values.size:
            return bool(values.size)
        if len(draws) >= 16 and all(
            order.tobytes() in orders for order in np.argsort(values[:24].T)
        ):
            return True
        return basis is not None and any(_is_in_span(basis, a) for a in _on_each_scale(values))

    return [name for name in candidates if is_derived(name)]


def _on_each_scale(values: np.ndarray) -> Iterator[np.ndarray]:
    yield values
    if (values > 0).all():
        yield np.log(values)
        if (values < 1).all():
            yield np.log(values / (1 - values))


def _is_in_span(basis: np.ndarray, values: np.ndarray) -> bool:
    centred = values - values.mean(axis=0)
    missed = ((centred - basis @ (basis.T @ centred)) ** 2).sum(axis=0)
    return bool((missed <= 1e-7 * (centred**2).sum(axis=0)).all())


def find_other_terms(posterior: xr.Dataset, layout: Layout, derived: list[str]) -> list[str]:
    """Vectors that may enter the linear predictor: not derived, nor laid out as coefficients."""
    known = {dim for name in layout.names for dim in own_dims(posterior, name)}
    sizes = {posterior.sizes[dim] for dim in known}

    def is_foreign(dim: str) -> bool:
        if dim in known or posterior.sizes[dim] == 1:
            return False
        return is_labelled(posterior, dim) or posterior.sizes[dim] not in sizes

    return [
        name
        for name in _bystanders(posterior, layout)
        if name not in derived and any(map(is_foreign, own_dims(posterior, name)))
    ]


def find_followers(posterior: xr.Dataset, layout: Layout, derived: list[str]) -> list[str]:
    """The variables that move with the coefficients when their roles are unknown.

    Those laid out as the coefficients are part of their prior. One that is always positive may be
    a scale, and follows only if the coefficients explain most of it, as they do an intercept.
    """
    beta, others = (
        by_draw(posterior, layout.coefficients),
        find_other_terms(posterior, layout, derived),
    )
    room = len(beta) - beta.shape[1] - 1

    def follows(name: str) -> bool:
        if name not in others and size(posterior, [name]) > 1:
            return False
        values = by_draw(posterior, [name])
        if posterior[name].dtype.kind != "f" or not np.isfinite(values).all():
            return False
        if (values < 0).any():
            return True
        values = values[:, :64] - values[:, :64].mean(axis=0)
        basis = np.linalg.qr(beta - beta.mean(axis=0))[0]
        missed = ((values - basis @ (basis.T @ values)) ** 2).sum()
        return bool(missed / room < (values**2).sum() / len(beta) / 2)

    candidates = [name for name in _bystanders(posterior, layout) if name not in derived]
    return list(filter(follows, candidates)) if room > beta.shape[1] else []
