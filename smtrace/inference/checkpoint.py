"""A directory that stores each finished step of a fit, so that a killed fit resumes to the same draws."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from smtrace.inference.chain import Batch
from smtrace.inference.plan import SamplingPlan
from smtrace.io.locking import LOCK_FILE, lock_directory
from smtrace.io.output import prepare_directory, write_atomically
from smtrace.models.parameters import Parameters
from smtrace.models.settings import Model
from smtrace.models.unmasked_data import UnmaskedData

MANIFEST = "checkpoint.json"
STEP_FILES = "smtrace-*.npz"
_PARAMETERS = Parameters(*[0] * len(Parameters._fields))
MAX_HASHED_FRAMES = 1_000_000
_BATCH = Batch(_PARAMETERS, _PARAMETERS, *[0] * (len(Batch._fields) - 2))  # type: ignore[arg-type]


class Checkpoint:
    """Returns a step's saved outcome, or else runs the step and saves it. With no directory, it only runs.

    Use it as a context manager, which locks the directory and checks its manifest.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str] | None,
        data: UnmaskedData,
        settings: dict[str, Any],
        seed: int | None,
    ) -> None:
        self.directory = None if directory is None else prepare_directory(directory, [], overwrite=True)
        self.seed = int(np.random.default_rng().integers(2**31)) if seed is None else seed
        self._data, self._settings, self._is_seed_given = data, settings, seed is not None
        self._lock = ExitStack()

    def __enter__(self) -> Self:
        if self.directory is not None:
            with ExitStack() as stack:
                stack.enter_context(lock_directory(self.directory))
                self._open_manifest(self.directory)
                self._lock = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def _open_manifest(self, directory: Path) -> None:
        """Start a new manifest if no step is saved. Otherwise require the saved one to describe this fit."""
        expected = {
            "data": _compute_digest(self._data._replace(dt=0.0)),
            "dt": self._data.dt,
            "smtrace version": version("smtrace"),
            "sites": [*Parameters._fields, *Batch._fields],  # steps store them by position
            **self._settings,
        }
        manifest = directory / MANIFEST
        if not (manifest.exists() and any(directory.glob(STEP_FILES))):
            _remove_files(directory)
            with write_atomically(manifest) as partial:
                partial.write_text(json.dumps({**expected, "seed": self.seed}))
        self._manifest = json.loads(manifest.read_text())
        if not self._is_seed_given:
            self.seed = self._manifest["seed"]
        expected["seed"] = self.seed
        if changed := [name for name, value in expected.items() if self._manifest.get(name) != value]:
            raise ValueError(
                f"the checkpoint in {directory} was made with other {' and '.join(changed)}; "
                "repeat the earlier settings to resume, or delete that directory to start again"
            )

    def _get_path(self, name: str) -> Path | None:
        return self.directory / STEP_FILES.replace("*", name) if self.directory else None

    def _write_step(self, path: Path, per_chain: list, metadata: dict[str, Any]) -> None:
        stacked = jax.tree.map(lambda *values: np.stack(values), *per_chain)
        with write_atomically(path) as partial:
            np.savez(partial, *jax.tree.leaves(stacked), metadata=json.dumps([self._manifest, metadata]))

    def _read_step(self, path: Path, template: Any) -> tuple[list, dict[str, Any]]:
        with np.load(path) as saved:
            manifest, metadata = json.loads(str(saved["metadata"]))
            leaves = [saved[f"arr_{index}"] for index in range(len(saved.files) - 1)]
        if manifest != self._manifest:
            raise ValueError(f"{path} was saved by a fit of other data or settings; delete that file")
        structure = jax.tree.structure(template)
        return [jax.tree.unflatten(structure, chain) for chain in zip(*leaves, strict=True)], metadata

    @property
    def root_seed(self) -> int:
        """The seed with the data folded in, so that one seed gives different data independent draws."""
        return self.seed << 64 | self._data_key

    @cached_property
    def _data_key(self) -> int:
        """A hash of the signs of the first differences, which a change of units leaves as they are."""
        rises = np.diff(self._data.signal[:MAX_HASHED_FRAMES], axis=0) > 0
        return int.from_bytes(hashlib.sha256(rises.tobytes() + self._data.lengths.tobytes()).digest()[:8])

    def run_search(self, search: Callable[[], SamplingPlan]) -> SamplingPlan:
        path = self._get_path("plan")
        if path and path.exists():
            parameters, metadata = self._read_step(path, _PARAMETERS)
            return SamplingPlan(Model.from_json(metadata.pop("model")), parameters, **metadata)
        plan = search()
        if path:
            metadata = plan._asdict() | {"model": plan.model.to_json()}
            self._write_step(path, metadata.pop("parameters"), metadata)
        return plan

    def run_round(self, index: int, run: Callable[[], list[Batch]], kinetics: Any = None) -> list[Batch]:
        """`kinetics` has the tree structure of the batches' own."""
        path = self._get_path(f"round-{index}")
        if path and path.exists():
            return self._read_step(path, _BATCH._replace(kinetics=kinetics, resume_kinetics=kinetics))[0]
        batches = run()
        if path:
            self._write_step(path, batches, {})
        return batches


def _compute_digest(data: UnmaskedData) -> str:
    """Return a hash of everything that the sampler knows about the data."""
    digest = hashlib.sha256()
    for leaf in map(np.ascontiguousarray, jax.tree.leaves(data)):
        digest.update(repr(leaf.shape).encode())
        digest.update(leaf.data)
    return digest.hexdigest()


def _remove_files(directory: Path) -> None:
    for path in [directory / MANIFEST, *directory.glob(STEP_FILES)]:
        path.unlink(missing_ok=True)
    for temporary in directory.glob(".partial-*"):  # remains if the process was killed during a write
        shutil.rmtree(temporary)


def remove_checkpoint(directory: str | os.PathLike[str]) -> None:
    """Delete a checkpoint's files, and its directory if that is then empty. Skip one that is in use."""
    directory = Path(directory)
    with suppress(ValueError, OSError):
        if directory.exists():
            with lock_directory(directory):
                _remove_files(directory)
            (directory / LOCK_FILE).unlink(missing_ok=True)
            directory.rmdir()
