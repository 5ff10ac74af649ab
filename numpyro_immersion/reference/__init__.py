"""What the data and the likelihood alone say of the coefficients, whatever the prior."""

from .distribution import Reference

__all__ = ["Reference"]
