"""JAX imports this module, and calls `initialize`, when it starts its backends."""

from tenon.jax import initialize

__all__ = ["initialize"]
