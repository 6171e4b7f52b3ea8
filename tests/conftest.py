import jax
import pytest


@pytest.fixture
def forbid_compiling():
    """A function after whose call JAX raises, on any thread, in place of tracing anything new."""
    yield lambda: jax.config.update("jax_no_tracing", True)
    jax.config.update("jax_no_tracing", False)
