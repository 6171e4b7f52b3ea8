"""HMM, IHMM and ICON: frozen settings, each of which is a NumPyro model when called."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self

from smtrace.laws import format_rate_laws, normalize_rate_laws
from smtrace.models.distribution_map import DistributionMap
from smtrace.models.frames import MAX_ORDER
from smtrace.models.priors import STATED, Priors, describe_changed_fields
from smtrace.models.terms import TERMS, TERMS_BY_NAME
from smtrace.models.terms.hum import MAX_TONES

MAX_STATES = 64
MAX_SEARCHED_STATES = 32  # without `max_states`
MAX_NODES = 256
ADDED_TERMS = tuple(term.name for term in TERMS if term.name != "drift")  # which the paper lacks
UNDECIDED_STATES = 16  # the truncation and node count where no fit has chosen them
UNDECIDED_NODES = 10


def check_count(name: str, value: object, lowest: int, highest: int) -> None:
    """Refuse a setting that is not an integer in its range."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not lowest <= int(value) <= highest:
        raise ValueError(f"{name} must be a whole number from {lowest} to {highest:,}, not {value!r}")


def _check_positive(name: str, value: object) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < float("inf")):
        raise ValueError(f"{name} must be a positive number, not {value!r}")


def _encode_setting(value: Any) -> Any:
    return value.encode_entries() if isinstance(value, DistributionMap) else value.item()


def _add_term_fields[Class: type](cls: Class) -> Class:
    """Give each term a field. Those that the class declares are visible to type checkers too."""
    for name in TERMS_BY_NAME:
        if name not in vars(cls):
            cls.__annotations__ |= {name: bool | None}
            setattr(cls, name, None)
    return cls


@dataclass(frozen=True, kw_only=True, repr=False)
@_add_term_fields
class Model:
    """What all trace models share. A term is True (on), False (off) or None (`fit` decides).

    Parameters
    ----------
    drift
        A slow baseline in each trace and channel, interpolated through nodes.
    nodes, timescale
        The node count (one, or one per channel), or the time between nodes. Either turns drift on.
        With neither, `fit` chooses the count.
    basis
        "cubic" or "linear" interpolation.
    baseline_jumps, jump_frames
        The baseline moves at once. `jump_frames` lists (trace index, first frame after the jump), counted in
        fitted frames from the trace's first unmasked one; without it, `fit` locates the jumps.
    hum, hum_frequencies, hum_timescale
        Periodic interference. Without its frequencies (Hz, or per frame), `fit` finds them. Amplitude and
        phase are constant for `hum_timescale`.
    varying_brightness
        The total of two channels varies, and only how it divides between them shows the state.
    own_levels
        Each trace has its own levels, brightness and noise, around shared ones.
    blur
        Frames average the signal, so a frame that holds a jump lies between levels.
    correlated, noise_order, sharp_jumps
        Noise is autoregressive, of an order up to 8. With `sharp_jumps=False`, jumps pass the same filter.
    shared_noise
        The channels share part of their noise.
    tails
        Noise has long tails or is skewed.
    outliers
        Some frames have nothing to do with the state.
    poisson
        The signal is a photon count. It combines with blur, outliers, own levels and varying brightness.
    level_index
        For each state, which level it shows; (0, 0, 1, 1) hides two states in each of two levels.
        In a scheme, levels are numbered as they rise in the first channel.
    rate_laws
        A dict from (source, target) states to a law of `smtrace.laws`, for combined conditions.
    rate_variation
        Rates vary between molecules. With None, `fit` tests for it.
    detailed_balance
        The rates around each cycle of states have the same product in both directions.
    priors
        See `Priors`.
    paper
        Set by `published`: the supplement's model exactly, with no stickiness and no added term.
    """

    infinite: ClassVar[bool]
    default_data: ClassVar[Any] = None  # traces, or a function for them; set by Sweep and model_of

    drift: bool | None = False
    nodes: int | tuple[int, ...] | None = None
    timescale: float | None = None
    basis: Literal["cubic", "linear"] = "cubic"
    baseline_jumps: bool | None = None
    jump_frames: tuple[tuple[int, int], ...] | None = None
    hum: bool | None = None
    hum_frequencies: tuple[float, ...] | None = None
    hum_timescale: float | None = None
    varying_brightness: bool | None = None
    own_levels: bool | None = None
    blur: bool | None = None
    correlated: bool | None = None
    noise_order: int | None = None
    sharp_jumps: bool | None = None
    shared_noise: bool | None = None
    tails: bool | None = None
    outliers: bool | None = None
    poisson: bool | None = None
    level_index: tuple[int, ...] | None = None
    rate_laws: Any = ()  # stored as sorted items, which are hashable
    rate_variation: bool | None = None
    detailed_balance: bool = False
    priors: Priors = field(default_factory=Priors)
    paper: bool = False

    __repr__ = describe_changed_fields

    def __post_init__(self) -> None:
        for name in (*TERMS_BY_NAME, "sharp_jumps", "rate_variation"):
            if not isinstance(getattr(self, name), bool | None):
                raise ValueError(f"{name} must be True, False or None, not {getattr(self, name)!r}")
        if not isinstance(self.priors, Priors):
            raise ValueError(f"priors must be a smtrace.Priors, not {self.priors!r}")
        self._check_drift()
        self._check_term_settings()
        self._check_level_index()
        self._check_stated_priors()
        self._check_kinetics()
        for term in TERMS:
            if given := [name for name in term.settings if getattr(self, name) is not None]:
                if getattr(self, term.name) is False:
                    raise ValueError(f"{given[0]} describes {term.name}, which is off; set {term.name}=True")
                object.__setattr__(self, term.name, True)
            if self.poisson and getattr(self, term.name) and not term.allows_counts:
                raise ValueError(f"poisson does not combine with {term.name}; turn one of them off")
        if self.varying_brightness and self.shared_noise:
            raise ValueError("varying_brightness already allows for shared_noise; turn one of them off")
        if self.paper and (
            self.priors.kappa or any(getattr(self, name) is not False for name in ADDED_TERMS)
        ):
            raise ValueError("a published model has no added terms; use the plain constructor for them")

    def _check_drift(self) -> None:
        if self.basis not in ("cubic", "linear"):
            raise ValueError(f"basis must be 'cubic' or 'linear', not {self.basis!r}")
        if isinstance(self.nodes, list):
            object.__setattr__(self, "nodes", tuple(self.nodes))
        if self.nodes is not None:
            for count in self.nodes if isinstance(self.nodes, tuple) else [self.nodes]:
                check_count("nodes", count, 2, MAX_NODES)
        if self.timescale is not None:
            _check_positive("timescale", self.timescale)
            if self.nodes is not None:
                raise ValueError("give nodes or timescale, not both")

    def _check_term_settings(self) -> None:
        if self.noise_order is not None:
            check_count("noise_order", self.noise_order, 1, MAX_ORDER)
        if self.hum_timescale is not None:
            _check_positive("hum_timescale", self.hum_timescale)
        if (given := self.hum_frequencies) is not None:
            frequencies = tuple(given) if isinstance(given, Iterable) else (given,)
            check_count("the number of hum_frequencies", len(frequencies), 1, MAX_TONES)
            for frequency in frequencies:
                _check_positive("each of hum_frequencies", frequency)
            object.__setattr__(self, "hum_frequencies", frequencies)
        if self.jump_frames is not None:
            for pair in self.jump_frames:
                if not isinstance(pair, tuple | list) or len(pair) != 2:
                    raise ValueError(f"jump_frames takes pairs (trace index, frame), not {pair!r}")
                check_count("a trace index in jump_frames", pair[0], 0, 10**6)
                check_count("a frame in jump_frames", pair[1], 1, 10**9)
            object.__setattr__(self, "jump_frames", tuple(sorted(set(map(tuple, self.jump_frames)))))

    def _check_stated_priors(self) -> None:
        levels, rates = self.priors.levels or (), self.priors.rates or ()
        if not self.grows and (state := self.priors.get_highest_state()) >= self.slots:
            raise ValueError(f"a prior is stated for state {state}, but the states are 0 to {self.slots - 1}")
        if self.level_index and len({self.level_index[state] for state in levels}) < len(levels):
            raise ValueError(f"prior levels names states {list(levels)}, of which two share a level")
        if forbidden := [pair for pair in rates if pair in map(tuple, getattr(self, "forbidden", ()))]:
            raise ValueError(f"prior rates names {forbidden[0]}, which is forbidden")
        if levels and self.varying_brightness:
            raise ValueError("prior levels needs a steady brightness; set varying_brightness=False")

    def _check_level_index(self) -> None:
        if self.level_index is None:
            return
        index = tuple(self.level_index)
        if self.grows:
            raise ValueError(
                "level_index needs a fixed number of states; use HMM(n_states) or give max_states"
            )
        if len(index) != self.slots or set(index) != set(range(len(set(index)))):
            raise ValueError(
                f"level_index needs a level for each of the {self.slots} states, "
                f"numbered from 0 without gaps, not {index!r}"
            )
        object.__setattr__(self, "level_index", index)

    def _check_kinetics(self) -> None:
        object.__setattr__(self, "rate_laws", normalize_rate_laws(self.rate_laws or ()))
        if not isinstance(self.detailed_balance, bool):
            raise ValueError(f"detailed_balance must be True or False, not {self.detailed_balance!r}")
        if self.paper and (self.rate_laws or self.rate_variation or self.detailed_balance):
            raise ValueError("rate_laws, rate_variation and detailed_balance need the plain constructor")

    @classmethod
    def published(cls, *args: Any, **settings: Any) -> Self:
        """Return this model exactly as in the supplement of Sgouralis and Pressé (2017)."""
        return cls(*args, **{**dict.fromkeys(ADDED_TERMS, False), "paper": True, **settings})

    @property
    def slots(self) -> int:
        """The number of states that the model holds, used or not."""
        raise NotImplementedError

    @property
    def grows(self) -> bool:
        """Whether a fit may widen the truncation."""
        return False

    @property
    def has_scheme(self) -> bool:
        """Whether the states differ in more than their labels."""
        return self.level_index is not None or bool(getattr(self, "forbidden", ()))

    def has_term(self, name: str) -> bool:
        """Return whether a term is on. Drift sets ICON apart, so there undecided means on."""
        return self.drift is not False and not self.poisson if name == "drift" else bool(getattr(self, name))

    def __call__(self, data: Any = None, **options: Any) -> None:
        """Run as a NumPyro model; see `smtrace.models.program.trace_model`. Undecided terms are off."""
        from smtrace.models.program import trace_model

        trace_model(self, data, **options)

    def replace_term(self, name: str, is_on: bool | None, **settings: Any) -> Self:
        """Return the model with a term switched. Turning it off or undecided clears its settings."""
        cleared = {} if is_on else dict.fromkeys(TERMS_BY_NAME[name].settings)
        return replace(self, **{name: is_on, **cleared, **settings})

    def replace_states(self, count: int, level_index: tuple[int, ...] | None = None) -> Self:
        """Return the model with this many states, and no forbidden jumps."""
        sizes: dict[str, Any] = (
            {"max_states": count} if self.infinite else {"n_states": count, "forbidden": ()}
        )
        return replace(self, level_index=level_index, **sizes)

    def to_json(self) -> str:
        """Return the settings as text that `from_json` reads."""
        return json.dumps(
            {"kind": type(self).__name__, **asdict(self), "rate_laws": format_rate_laws(self.rate_laws)},
            default=_encode_setting,
        )

    @staticmethod
    def from_json(text: str) -> Model:
        """Return the model that `to_json` described. A term that the text lacks is off."""
        settings = dict.fromkeys(ADDED_TERMS, False) | json.loads(text)
        kind = {"HMM": HMM, "IHMM": IHMM, "ICON": ICON}[settings.pop("kind")]
        priors = settings["priors"]
        stated = {name: DistributionMap.decode_entries(priors[name]) for name in STATED if priors.get(name)}
        return kind(**{**settings, "priors": Priors(**priors | stated)})


@dataclass(frozen=True, repr=False)
class HMM(Model):
    """A hidden Markov model with `n_states` states (equations 1-3). See `Model` for the terms.

    Parameters
    ----------
    forbidden
        Pairs (source, target) of states between which there is no direct jump.
    """

    infinite = False

    n_states: int
    forbidden: tuple[tuple[int, int], ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        check_count("n_states", self.n_states, 1, MAX_STATES)
        super().__post_init__()
        for pair in self.forbidden:
            if not isinstance(pair, tuple | list) or len(pair) != 2 or pair[0] == pair[1]:
                raise ValueError(f"forbidden takes pairs of two different states, not {pair!r}")
            for state in pair:
                check_count("a state in forbidden", state, 0, self.n_states - 1)
        object.__setattr__(self, "forbidden", tuple(map(tuple, self.forbidden)))

    @property
    def slots(self) -> int:
        return self.n_states


@dataclass(frozen=True, repr=False)
class IHMM(Model):
    """The infinite HMM (equations 4-9), truncated at `max_states`; None grows it as needed."""

    infinite = True

    max_states: int | None = None

    def __post_init__(self) -> None:
        if self.max_states is not None:
            check_count("max_states", self.max_states, 1, MAX_STATES)
        super().__post_init__()

    @property
    def slots(self) -> int:
        return self.max_states or UNDECIDED_STATES

    @property
    def grows(self) -> bool:
        return self.max_states is None


@dataclass(frozen=True, repr=False)
class ICON(IHMM):
    """The infinite HMM with drift (equations 10-41), for any number of channels."""

    drift: bool | None = field(default=None, kw_only=True)

    @classmethod
    def published(cls, *args: Any, **settings: Any) -> Self:
        nodes = {} if "timescale" in settings else {"nodes": UNDECIDED_NODES}
        return super().published(*args, **{"drift": True, **nodes, **settings})
