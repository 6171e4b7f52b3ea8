"""`jax.jit` with executables kept on disk, so that a new process neither traces nor compiles."""

import hashlib
import inspect
import logging
import os
import pickle
import platform
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, wraps
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from platformdirs import user_cache_path

from smtrace.runtime import get_device

MAX_CACHE_BYTES = 500e6
log = logging.getLogger("smtrace")


def get_cache_directory() -> Path:
    """Return `SMTRACE_CACHE_DIR` or, without it, a directory in the user's cache."""
    return Path(os.environ.get("SMTRACE_CACHE_DIR") or user_cache_path("smtrace") / "programs")


def cache_compilation(
    function: Callable[..., Any],
    *,
    static_argnames: Iterable[str] | str = (),
    compiler_options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    """Return `function` compiled once for each set of static arguments and shapes.

    A static argument must have a `repr` that identifies it. The result cannot be called while tracing.
    """
    static_names = (static_argnames,) if isinstance(static_argnames, str) else tuple(static_argnames)
    jitted = jax.jit(function, static_argnames=static_names, compiler_options=compiler_options)
    signature, executables = inspect.signature(function), {}
    locks: dict[tuple, threading.Lock] = defaultdict(threading.Lock)

    @wraps(function)
    def call_executable(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arrays = dict(bound.arguments)
        static = {name: arrays.pop(name) for name in static_names}
        leaves, tree = jax.tree.flatten(arrays)
        key = (*static.values(), tree, jax.enable_x64.value, get_device(), *map(jax.typeof, leaves))
        with locks[key]:
            if key not in executables:
                identity = repr((function.__qualname__, key, compiler_options, _describe_build()))
                path = get_cache_directory() / f"{hashlib.sha256(identity.encode()).hexdigest()}.program"
                if not (executable := _load_executable(path)):
                    log.debug("compiling %s for %s", function.__qualname__, static)
                    executable = _save_executable(path, jitted.lower(**arrays, **static).compile())
                executables[key] = executable
        return executables[key](**arrays)

    return call_executable


@cache
def _describe_build() -> tuple:
    """Return what an executable depends on: the package's source, libraries and hardware."""
    sources = map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py")))
    return (
        hashlib.sha256(b"".join(sources)).hexdigest(),
        [version(name) for name in ("jax", "jaxlib", "numpy")],
        platform.python_version(),
        platform.machine(),
        np.show_config(mode="dicts")["SIMD Extensions"],
        [device.device_kind for device in jax.devices()],
        os.environ.get("XLA_FLAGS"),
    )


def _load_executable(path: Path) -> jax.stages.Compiled | None:
    if not path.is_file():
        return None
    try:
        _load_lapack()
        (payload, in_tree, out_tree), device = pickle.loads(path.read_bytes()), get_device()
        executable = deserialize_and_load(payload, in_tree, out_tree, device.platform, [device])
        path.touch()
    except Exception as error:  # any damage only costs a compilation
        log.warning("note: cannot load %s (%s); compiling it again", path, error)
        return None
    return executable


@cache
def _load_lapack() -> None:
    """JAX binds LAPACK while lowering, which a loaded executable skips; calling it unbound would crash."""
    jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2, dtype=np.float32))


def _save_executable(path: Path, executable: jax.stages.Compiled) -> jax.stages.Compiled:
    """Write the executable atomically, and delete the least recently used ones past `MAX_CACHE_BYTES`."""
    if jax.config.values[
        "jax_compilation_cache_dir"
    ]:  # an executable from that cache serialises without its code
        return executable
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".program", delete=False) as file:
            pickle.dump(serialize(executable), file)
        Path(file.name).replace(path)
        total_bytes = 0
        for entry in sorted(path.parent.glob("*.program"), key=lambda entry: -entry.stat().st_mtime):
            total_bytes += entry.stat().st_size
            if total_bytes > MAX_CACHE_BYTES:
                entry.unlink()
    except OSError as error:
        log.warning("note: cannot store a compiled program in %s (%s)", path.parent, error)
    return executable
