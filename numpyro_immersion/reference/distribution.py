"""The reference distribution: what the data and the likelihood alone say of the coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, special


@dataclass(frozen=True)
class Reference:
    """An estimate with t-distributed errors, whose covariance is `root.T @ root`.

    `model_root` gives the covariance if the likelihood is right in every respect. Each row of
    `aliases` is a change of the coefficients that changes no fit. A `df` of 0 marks an entry that
    the data do not identify.
    """

    kind: str  # how it was made, for a caption
    centre: np.ndarray
    root: np.ndarray
    model_root: np.ndarray
    df: np.ndarray
    aliases: np.ndarray

    @classmethod
    def join(cls, parts: Sequence[Reference]) -> Reference:
        """Independent ones, side by side."""
        if len(parts) == 1:
            return parts[0]
        centre, df = (
            np.concatenate([getattr(a, name) for a in parts]) for name in ("centre", "df")
        )
        root, model_root, aliases = (
            linalg.block_diag(*(getattr(a, name) for a in parts))
            for name in ("root", "model_root", "aliases")
        )
        return cls(parts[0].kind, centre, root, model_root, df, aliases)

    @cached_property
    def identified(self) -> np.ndarray:
        return (self.df > 0) & ~self.aliases.any(axis=0)

    @cached_property
    def errors(self) -> np.ndarray:
        return np.where(self.identified, np.linalg.norm(self.root, axis=0), np.inf)

    def variance_ratios(self) -> np.ndarray:
        """Each entry's variance, over that which the likelihood claims."""
        own, claimed = (np.einsum("ij,ij->j", a, a) for a in (self.root, self.model_root))
        return np.divide(own, claimed, out=np.ones(len(own)), where=claimed > 0)

    def take(self, entries: Sequence[int] | np.ndarray) -> Reference:
        centre, root, model_root, df, aliases = (
            a[..., entries]
            for a in (self.centre, self.root, self.model_root, self.df, self.aliases)
        )
        return Reference(self.kind, centre, root, model_root, df, aliases)

    def combine(self, weights: np.ndarray) -> Reference:
        """Linear combinations, a row of weights for each. They take their entries' least `df`."""
        aliases = self.aliases @ weights.T
        aliases[abs(aliases) <= 1e-6 * (abs(self.aliases) @ abs(weights.T))] = 0
        return replace(
            self,
            centre=weights @ self.centre,
            root=self.root @ weights.T,
            model_root=self.model_root @ weights.T,
            df=np.where(weights != 0, self.df, np.inf).min(axis=1),
            aliases=aliases,
        )

    def with_intercept_column(self, column: tuple[int, float] | None) -> Reference:
        """Move the last entry, an intercept, to the constant column of X that stands for it."""
        if column is None:
            return self
        entries, scale = np.arange(len(self.centre) - 1), np.ones(len(self.centre) - 1)
        entries[column[0]], scale[column[0]] = len(entries), 1 / column[1]
        moved = self.take(entries)
        return replace(
            moved,
            centre=moved.centre * scale,
            root=moved.root * scale,
            model_root=moved.model_root * scale,
        )

    def equal_tailed(self, coverage: float) -> np.ndarray:
        """The lower and upper ends, (2, entries)."""
        half = self.errors * special.stdtrit(np.where(self.df > 0, self.df, 1), (1 + coverage) / 2)
        return np.array([self.centre - half, self.centre + half])

    def p_values(self, sets: Sequence[np.ndarray]) -> np.ndarray:
        """For each set of entries, of their all being zero; NaN if nothing of it is identified."""
        known = self.identified & (self.errors > 0)
        z = np.divide(self.centre, self.errors, out=np.full(len(known), np.nan), where=known)
        alone = 2 * special.stdtr(self.df.clip(min=1), -abs(z))
        return np.array(
            [alone[own[0]] if len(own) == 1 else self._joint_p_value(own) for own in sets]
        )

    def _joint_p_value(self, entries: Sequence[int] | np.ndarray) -> float:
        """The statistic takes its shape from the model's covariance and its scale from the robust
        one (Box, 1954), since a robust covariance of many entries is too noisy to invert.
        """
        part = self.take(entries)
        spread = np.linalg.norm(part.model_root, axis=0)
        part, spread = (
            part.take(np.flatnonzero(known := (part.df > 0) & (spread > 0))),
            spread[known],
        )
        basis = (
            linalg.null_space(part.aliases / spread) if part.aliases.any() else np.eye(len(spread))
        )
        if not basis.size:
            return np.nan
        basis = basis / spread[:, None]
        _, values, vectors = np.linalg.svd(part.model_root @ basis, full_matrices=False)
        basis = basis @ (vectors[values > 1e-8].T / values[values > 1e-8])
        if not basis.size:
            return np.nan
        ratios = linalg.svdvals(part.root @ basis) ** 2
        statistic, rank = ((part.centre @ basis) ** 2).sum(), ratios.sum() ** 2 / (ratios**2).sum()
        df = min(1 / max((1 / part.df).mean(), 1e-9), 1e9)
        return float(special.fdtrc(rank, df, statistic / ratios.sum()))

    def sample_errors(self, count: int) -> np.ndarray:
        """Draws of the errors, always the same ones, with each entry's own t tails."""
        rng, levels = np.random.default_rng(0), (np.arange(200)[:, None] + 0.5) / 200
        df = self.df.clip(1, 1e9)
        scales = np.sqrt(df / special.chdtri(df, levels))[np.arange(count) % len(levels)]
        return rng.standard_normal((count, len(self.root))) @ self.root * scales
