"""NumPyro distributions by key, as a hashable setting that a result can store as JSON."""

import inspect
import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

SAMPLE_COUNT = 20_000


class DistributionMap(Mapping):
    """An immutable mapping from an index, or a pair of indices, to a distribution."""

    def __init__(self, distributions: Mapping) -> None:
        self._distributions = dict(sorted(distributions.items()))

    def __getitem__(self, key: Any) -> Any:
        return self._distributions[key]

    def __iter__(self) -> Iterator:
        return iter(self._distributions)

    def __len__(self) -> int:
        return len(self._distributions)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DistributionMap) and json.dumps(self.encode_entries()) == json.dumps(
            other.encode_entries()
        )

    def __repr__(self) -> str:
        return "{" + ", ".join(f"{key}: {format_distribution(value)}" for key, value in self.items()) + "}"

    def encode_entries(self) -> list:
        """Return the entries as JSON values."""
        return [[key, _encode_value(distribution)] for key, distribution in self.items()]

    @classmethod
    def decode_entries(cls, entries: list) -> DistributionMap:
        """Invert `encode`."""
        return cls({tuple(key) if np.ndim(key) else key: _decode_value(value) for key, value in entries})

    def rebuild_distributions(self) -> DistributionMap:
        """Return equal distributions whose arguments have double precision."""
        import jax

        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            return self.decode_entries(self.encode_entries())

    def is_in_support(self, key: Any, values: np.ndarray) -> bool:
        return bool(np.all(self[key].support(values)))

    @cached_property
    def samples(self) -> dict[Any, np.ndarray]:
        """Fixed draws from each distribution, for the quantiles that NumPyro does not always provide."""
        import jax

        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            key = jax.random.key(0)
            return {
                index: np.asarray(distribution.sample(key, (SAMPLE_COUNT,)))
                for index, distribution in self.rebuild_distributions().items()
            }


def _get_arguments(distribution: Any) -> dict[str, Any]:
    names = [name for name in inspect.signature(type(distribution).__init__).parameters if name != "self"]
    return {name: getattr(distribution, name) for name in names if name != "validate_args"}


def _encode_value(value: Any) -> Any:
    from numpyro.distributions import Distribution

    if not isinstance(value, Distribution):
        return np.asarray(value).tolist()
    name = type(value).__name__
    try:
        arguments = {key: _encode_value(argument) for key, argument in _get_arguments(value).items()}
        json.dumps(arguments)
        if _get_class(name) is type(value):
            return {"distribution": name, **arguments}
    except AttributeError, TypeError, ValueError:
        pass
    raise ValueError(
        f"a {name} prior cannot be stored with a result; use a distribution of numpyro.distributions "
        "whose arguments are numbers, such as Normal, LogNormal, Gamma, StudentT or TruncatedNormal"
    )


def _get_class(name: str) -> type:
    from numpyro import distributions

    candidate = getattr(distributions, name, None)
    if not (isinstance(candidate, type) and issubclass(candidate, distributions.Distribution)):
        raise ValueError(f"{name!r} is not a class of numpyro.distributions")
    return candidate


def _decode_value(value: Any) -> Any:
    if not isinstance(value, dict):
        return np.array(value) if isinstance(value, list) else value
    arguments = {key: _decode_value(argument) for key, argument in value.items() if key != "distribution"}
    if "batch_shape" in arguments:
        arguments["batch_shape"] = tuple(arguments["batch_shape"].tolist())
    return _get_class(value["distribution"])(**arguments)


def format_distribution(distribution: Any) -> str:
    """Return text such as "Normal(10, 0.2)"."""

    def format_value(value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(format_value, value))}]"
        if not isinstance(value, dict):
            return f"{value:.6g}"
        name, *arguments = value.values()
        return f"{name}({', '.join(map(format_value, arguments))})"

    return format_value(_encode_value(distribution))
