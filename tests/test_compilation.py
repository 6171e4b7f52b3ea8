"""The cache of executables."""

import subprocess
import sys

import numpy as np
import pytest

from smtrace import compilation


def scale_values(values, factor):
    return values * factor


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SMTRACE_CACHE_DIR", str(tmp_path))
    return tmp_path


def compile_scale():
    return compilation.cache_compilation(scale_values, static_argnames="factor")


def test_programs_are_keyed_by_static_arguments_and_shapes(cache_directory):
    compiled = compile_scale()
    for size, factor in [(2, 3), (2, 4), (3, 4), (2, 3)]:
        np.testing.assert_array_equal(compiled(np.ones(size), factor), [factor] * size)
    assert len(list(cache_directory.iterdir())) == 3


def test_a_damaged_program_is_compiled_again(cache_directory, caplog):
    compile_scale()(np.ones(2), 3)
    next(cache_directory.iterdir()).write_bytes(b"damaged")
    np.testing.assert_array_equal(compile_scale()(np.ones(2), 3), [3, 3])
    assert "compiling it again" in caplog.text


def test_the_cache_keeps_its_size_limit(cache_directory, monkeypatch):
    compile_scale()(np.ones(2), 3)
    monkeypatch.setattr(compilation, "MAX_CACHE_BYTES", 1.5 * next(cache_directory.iterdir()).stat().st_size)
    compile_scale()(np.ones(2), 4)
    assert len(list(cache_directory.iterdir())) == 1


def test_a_new_process_runs_a_stored_program_without_tracing(cache_directory):
    script = (
        "import jax, numpy\n"
        "from smtrace.compilation import cache_compilation\n"
        "def factorize(matrix):\n"
        "    print('traced')\n"
        "    return jax.lax.linalg.cholesky(matrix)\n"
        "print(cache_compilation(factorize)(4 * numpy.eye(2))[0, 0], jax.config.jax_compilation_cache_dir)"
    )
    first, second = (subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2))
    assert (first.split(), second.split()) == (["traced", "2.0", "None"], ["2.0", "None"])
