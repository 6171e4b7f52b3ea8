"""How JAX is run: in double precision, on all cores, with light optimisation."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import jax

WIDE_VECTORS: dict[str, int | str] = {"xla_cpu_prefer_vector_width": 512}  # or XLA leaves AVX-512 half used
# Lighter optimisation shortens the compilation of a sweep, and the result runs as fast.
QUICK_COMPILE = WIDE_VECTORS | {"xla_backend_optimization_level": 1}
MIN_ACCELERATOR_FRAMES = 200_000  # below this, launches and transfers cost more than the frames do


def count_cores() -> int:
    """Return the number of cores that this process may use."""
    return os.process_cpu_count() or 1


def get_device() -> jax.Device:
    """Return the device on which this thread computes."""
    device = jax.default_device.value
    return device if isinstance(device, jax.Device) else jax.devices(device)[0]


def choose_device(frame_count: int) -> jax.Device:
    """Return the device for a fit: the one set by `jax.default_device`, or else the faster for its size."""
    is_open = jax.default_device.value is None and "cpu" in (jax.config.values["jax_platforms"] or "cpu")
    return jax.devices("cpu")[0] if is_open and frame_count < MIN_ACCELERATOR_FRAMES else get_device()


def is_on_cpu() -> bool:
    return get_device().platform == "cpu"


@contextmanager
def double_precision() -> Iterator[None]:
    """Compute in float64 on this thread. Return NumPy arrays: JAX's drop to float32 outside."""
    with jax.enable_x64(True):
        yield
