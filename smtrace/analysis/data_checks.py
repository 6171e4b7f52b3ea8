"""Findings about the input of a fit: undecidable masks, atypical molecules, unrelated channels."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import permutations

import numpy as np
from scipy.special import chdtrc, xlogy

from smtrace.analysis.access import get_group
from smtrace.analysis.corrections import CorrectionEstimator
from smtrace.analysis.rate_laws import get_rate_laws
from smtrace.analysis.verdict import Finding
from smtrace.io.mask_codes import (
    ACCEPTOR_BLEACHED,
    BLINK,
    DONOR_BLEACHED,
    DONOR_ONLY,
    MASK_REASONS,
    PADDING,
    SATURATED,
)
from smtrace.io.results import InferenceData
from smtrace.masks.acceptor import LEVEL_TOLERANCE, MAX_LEAKAGE, MAX_RECOVERY_FRACTION, TYPICAL_LEAKAGE
from smtrace.masks.declared import DeclaredCorrections
from smtrace.masks.detection import (
    estimate_trace_background,
    get_condition_index,
    get_direct_excitation,
    has_dye_pair,
)
from smtrace.masks.ragged import Ragged
from smtrace.masks.screening import MIN_MOLECULE_COUNT, SCREENING_CODES

MAX_BLINK_RATIO = 0.3  # frames masked as blinks, over fitted frames
MAX_CLIPPED_FRACTION = 0.05
MAX_CARRIER_FRACTION = 0.4  # of molecules, for a level to count as confined to them
MIN_JUMP_COUNT = 3
MAX_LISTED_NAMES = 8
DECLARE_LEAKAGE = (
    "Measure the leakage on a donor-only sample and declare it with set_corrections(traces, leakage=...); "
    "0 states that the data are corrected already."
)


class _FittedData:
    """The traces of a result, with the idealized level of each frame."""

    def __init__(self, idata: InferenceData) -> None:
        self.traces, posterior = get_group(idata, "observed_data"), get_group(idata, "posterior")
        self.codes = get_group(idata, "constant_data")["mask"].to_numpy()
        self.trace, self.signal = (self.traces[name].to_numpy() for name in ("trace", "signal"))
        self.is_observed, self.has_laws = ~np.isnan(self.signal).any(axis=1), bool(get_rate_laws(idata))
        level_index = posterior["level_index"].to_numpy()
        label = np.append(level_index, -1)[get_group(idata, "trajectory")["state"].to_numpy()]
        self.label, self.level_count = np.where(self.is_observed, label, -1), int(level_index.max()) + 1
        first_states = np.unique(level_index, return_index=True)[1]
        self.level, self.noise = (
            np.median(posterior[name].transpose("chain", "draw", ...), axis=(0, 1))[first_states]
            for name in ("level", "noise")
        )
        self.declared = DeclaredCorrections.from_traces(self.traces)
        self.are_masks_enabled = not self.traces.attrs.get("masks_disabled", 0)
        self.is_fret = has_dye_pair(self.traces) and bool(np.ptp(self.signal[self.is_observed], axis=0).all())

    @cached_property
    def pair_counts(self) -> np.ndarray:
        """The (source, target) counts of the levels of consecutive fitted frames."""
        is_pair = (self.trace[1:] == self.trace[:-1]) & (self.label[1:] >= 0) & (self.label[:-1] >= 0)
        pairs = self.label[:-1][is_pair] * self.level_count + self.label[1:][is_pair]
        return np.bincount(pairs, minlength=self.level_count**2).reshape(self.level_count, -1)

    @cached_property
    def jump_counts(self) -> np.ndarray:
        return self.pair_counts - np.diag(np.diag(self.pair_counts))

    @cached_property
    def frame_counts(self) -> np.ndarray:
        """The (trace, level) counts of fitted frames."""
        cells = (self.trace.astype(int) * self.level_count + self.label)[self.label >= 0]
        size = self.traces.sizes["trace_name"] * self.level_count
        return np.bincount(cells, minlength=size).reshape(-1, self.level_count)

    @cached_property
    def emission(self) -> np.ndarray:
        """The (frame, dye) signal above the background."""
        return self.signal[:, :2] - estimate_trace_background(self.traces, self.codes).T[self.trace]

    @cached_property
    def level_emission(self) -> np.ndarray:
        """The (level, dye) mean of `emission`; NaN for a level without frames."""
        is_fitted, counts = self.label >= 0, self.frame_counts.sum(axis=0)
        sums = [
            np.bincount(self.label[is_fitted], dye[is_fitted], self.level_count) for dye in self.emission.T
        ]
        return (sums / np.where(counts > 0, counts, np.nan)).T

    def compute_masked_efficiency(self, *codes: int) -> float:
        """Return the apparent efficiency of the frames with these mask codes; 0 if there are none."""
        is_selected = np.isin(self.codes, codes) & self.is_observed
        sums = self.emission[is_selected].sum(axis=0) if is_selected.any() else np.zeros(2)
        return float(sums[1] / sums.sum()) if sums.sum() > 0 else 0.0

    def has_reversible_jumps(self) -> bool:
        return bool(np.minimum(self.jump_counts, self.jump_counts.T).max() >= MIN_JUMP_COUNT)

    def format_names(self, is_selected: np.ndarray) -> str:
        return format_names(self.traces["trace_name"].to_numpy()[is_selected])


def format_names(names: Iterable[str]) -> str:
    """Return the first few names, quoted, and the number of the others."""
    quoted = [repr(str(name)) for name in names]
    remainder = len(quoted) - MAX_LISTED_NAMES
    return ", ".join(quoted[:MAX_LISTED_NAMES]) + f" and {remainder} more" * (remainder > 0)


def find_data_problems(idata: InferenceData) -> Iterator[Finding]:
    """Yield what the data cannot decide about masks, and signs that the input is not one experiment."""
    data = _FittedData(idata)
    if data.are_masks_enabled:
        yield from _check_clipping(data)
        if data.is_fret:
            yield from _check_blinks(data)
            if data.declared.leakage is None and get_direct_excitation(data.traces) is None:
                yield from _check_masked_acceptor(data)
                yield from _check_lowest_level(data)
    yield from _check_independent_channels(data)
    yield from (finding for finding, is_problem in _find_confined_levels(data) if is_problem)


def find_data_notes(idata: InferenceData) -> Iterator[Finding]:
    """Yield what was rejected or assumed before the fit, and the levels that few molecules show."""
    data = _FittedData(idata)
    frames = Ragged.from_runs(data.trace)
    rejected = {MASK_REASONS[code]: frames.find_maxima(data.codes == code) for code in SCREENING_CODES}
    if count := int(np.any(list(rejected.values()), axis=0).sum()):
        parts = [
            f"{reason} ({data.format_names(flags)})" for reason, flags in rejected.items() if flags.any()
        ]
        yield Finding(
            "screening",
            f"{count} of {len(frames.starts)} molecules were rejected before the fit: {'; '.join(parts)}.",
            "`screen_molecules` gives the statistics, and find_masks(traces, include=[...]) overrules it.",
        )
    if padded_count := np.count_nonzero(data.codes == PADDING):
        message = f"{padded_count:,} frames hold a constant fill value, and were masked as padding."
        yield Finding("padding", message, "If that is a noise-free state, fit with masks=False.")
    if data.is_fret and data.are_masks_enabled:
        efficiency = data.compute_masked_efficiency(ACCEPTOR_BLEACHED, DONOR_ONLY)
        if data.declared.leakage is None and efficiency > LEVEL_TOLERANCE:
            message = (
                f"Frames at an efficiency of {efficiency:.2f} were masked as leakage with a dark acceptor."
            )
            yield Finding("leakage", message, "If that is a state, use set_corrections(traces, leakage=0).")
        total = data.level_emission.sum(axis=1)
        for level in np.flatnonzero(total < 0.15 * np.nanmax(total, initial=0)):
            message = f"Level {level} has no emission: the donor is unbound, or blinks for long periods."
            yield Finding("dark_level", message, "Its efficiency has no meaning.")
    if data.is_fret:
        yield from _describe_corrections(data)
    yield from (finding for finding, is_problem in _find_confined_levels(data) if not is_problem)


def _describe_corrections(data: _FittedData) -> Iterator[Finding]:
    estimator = CorrectionEstimator(data.traces.assign(mask=("frame", data.codes)))
    factors = estimator.corrections._asdict() | {"background": estimator.corrections.donor_background}
    names = ["background", "leakage", "gamma", *["direct_excitation"] * estimator.has_direct]
    efficiency, kind = estimator.compute_columns(data.level[None])["corrected_efficiency"][0], "corrected"
    if missing := [name for name in names if np.isnan(factors[name].value)]:
        outcome = "has no value" if np.isnan(efficiency).all() else "leaves that out"
        yield Finding(
            "corrections",
            f"The bleaching steps do not give the {' or '.join(missing)}, so corrected_efficiency {outcome}.",
            f"Declare {', '.join(f'{name}=' for name in missing)} with set_corrections.",
        )
    if np.isnan(efficiency).all():
        efficiency, kind = data.level[:, 1] / data.level[:, :2].sum(axis=1), "apparent"
    for level in np.flatnonzero((efficiency < 0) | (efficiency > 1)):
        message = f"The {kind} efficiency of level {level} is {efficiency[level]:.3f}, outside 0 to 1."
        yield Finding(
            "efficiency_range",
            message,
            "Unless its interval reaches that range, check the background and leakage.",
        )


def _check_clipping(data: _FittedData) -> Iterator[Finding]:
    fitted = data.signal[data.label >= 0]
    clipped_count = np.count_nonzero(data.codes == SATURATED)
    for values in fitted.T:
        # Zeros are not masked, because photon counts have them. Continuous noise has none.
        if len(values) and values.min() == 0 and (values % 1).any():
            smallest = np.sort(values[values > 0])[:50]
            if len(np.unique(smallest)) > 25:
                clipped_count += np.count_nonzero(values == 0)
    if (fraction := clipped_count / max(len(fitted), clipped_count, 1)) > MAX_CLIPPED_FRACTION:
        yield Finding(
            "clipping",
            f"{fraction:.0%} as many samples as were fitted are clipped at a detector limit or at zero. "
            "That shifts the nearest level and can hide its dwells.",
            "Record with a wider range, or export the signal without clipping.",
        )


def _check_blinks(data: _FittedData) -> Iterator[Finding]:
    runs = Ragged.from_runs(data.trace, data.codes)
    lengths = runs.lengths[data.codes[runs.starts] == BLINK]
    ratio = lengths.sum() / max(np.count_nonzero(data.label >= 0), 1)
    are_only_events = data.level_count == 1 and np.count_nonzero(lengths >= 10) >= MIN_JUMP_COUNT
    if ratio > MAX_BLINK_RATIO or are_only_events:
        yield Finding(
            "blinks",
            f"{len(lengths)} dark periods, with {ratio:.0%} as many frames as were fitted, were masked as "
            "blinks. The data cannot distinguish them from a dye that unbinds, or from a change of laser.",
            "To fit them as a state, set their mask code to 0; to confirm them, set it to 1. "
            "Declare a change of laser with find_masks(traces, laser_change=...).",
        )


def _check_masked_acceptor(data: _FittedData) -> Iterator[Finding]:
    efficiency = data.compute_masked_efficiency(ACCEPTOR_BLEACHED, DONOR_ONLY)
    if efficiency <= LEVEL_TOLERANCE:
        return
    step_count = len(np.unique(data.trace[data.codes == ACCEPTOR_BLEACHED]))
    recovering, final = (np.nansum(data.emission[data.codes == code]) for code in (BLINK, ACCEPTOR_BLEACHED))
    is_revisited = 0 < step_count < MIN_MOLECULE_COUNT and recovering > MAX_RECOVERY_FRACTION * final
    # Each of these makes bleaching the likelier cause, and none does so alone.
    evidence = [efficiency <= TYPICAL_LEAKAGE, DONOR_ONLY in data.codes, data.has_reversible_jumps()]
    if is_revisited or sum(evidence) < 2:
        yield Finding(
            "acceptor_bleaching",
            f"Frames at an efficiency of {efficiency:.2f} were masked as acceptor bleaching. The data "
            "cannot distinguish that much leakage from a state that is entered and rarely left.",
            DECLARE_LEAKAGE,
        )


def _check_lowest_level(data: _FittedData) -> Iterator[Finding]:
    """Check whether the level with the least acceptor emission could be a dark dye that was not masked."""
    emission = data.level_emission
    if np.isnan(emission).all():
        return
    level = int(np.nanargmin(emission[:, 1]))
    total, entry_count = emission[level].sum(), data.jump_counts[:, level].sum()
    if data.jump_counts[level].sum() > 0.2 * entry_count:
        return
    is_low = emission[level, 1] <= (MAX_LEAKAGE if data.level_count > 1 else TYPICAL_LEAKAGE) * total
    is_dark = abs(total) < 0.5 * np.hypot(*data.noise[level, :2])
    has_background = data.declared.background is not None or DONOR_BLEACHED in data.codes
    ends_exchange = entry_count > 0 and data.has_reversible_jumps() and not has_background
    # Frames that were masked as a dark acceptor, and lie well below this level, give the leakage.
    is_leakage_known = np.isin(data.codes, (ACCEPTOR_BLEACHED, DONOR_ONLY)).any() and emission[
        level, 1
    ] > total * (data.compute_masked_efficiency(ACCEPTOR_BLEACHED, DONOR_ONLY) + LEVEL_TOLERANCE)
    if is_dark or ((is_low or ends_exchange) and not is_leakage_known):
        yield Finding(
            "acceptor_bleaching",
            f"Level {level} has the least acceptor emission and is practically never left, in "
            f"{data.format_names(data.frame_counts[:, level] > 0)}. The data cannot distinguish it from "
            "a dark dye with leakage or background.",
            f"{DECLARE_LEAKAGE} Declare a camera offset with background=(donor, acceptor).",
        )


def _check_independent_channels(data: _FittedData) -> Iterator[Finding]:
    if data.signal.shape[1] < 2 or data.level_count < 3:
        return
    labels = [
        _group_values(level, np.median(noise))
        for level, noise in zip(data.level.T, data.noise.T, strict=True)
    ]
    changes = [label[:, None] != label for label in labels]
    switching = [
        index for index, change in enumerate(changes) if data.jump_counts[change].sum() >= MIN_JUMP_COUNT
    ]
    is_coupled = np.zeros((len(labels),) * 2, bool)
    for first, second in permutations(switching, 2):
        jump_count = data.jump_counts[changes[first]].sum()
        joint_count = data.jump_counts[changes[first] & changes[second]].sum()
        other_rate = data.jump_counts[changes[second]].sum() / data.pair_counts.sum()
        # A fit merges jumps that are up to a frame or two apart.
        is_simultaneous = joint_count > (0.2 + 4 * other_rate) * jump_count + 1
        p_value = _test_rate_dependence(data.pair_counts, labels[first], labels[second])
        is_coupled[first, second] = is_simultaneous or p_value < 1e-4
    independent = [
        index for index in switching if not (is_coupled[index].any() or is_coupled[:, index].any())
    ]
    if len(switching) > 1 and independent:
        names = ", ".join(repr(str(name)) for name in data.traces["channel"].to_numpy()[independent])
        yield Finding(
            "independent_channels",
            f"The channels {names} switch independently of the others, so the {data.level_count} levels are "
            "combinations of separate signals.",
            "If the columns are separate traces, pass list(data.T); otherwise fit each channel alone.",
        )


def _group_values(values: np.ndarray, noise: float) -> np.ndarray:
    """Number the groups of one channel's levels, which are separated by gaps that matter."""
    order = np.argsort(values)
    is_gap = np.diff(values[order]) > max(0.7 * noise, 0.15 * np.ptp(values))
    return np.append(0, np.cumsum(is_gap))[np.argsort(order)]


def _test_rate_dependence(pair_counts: np.ndarray, label: np.ndarray, other_label: np.ndarray) -> float:
    """Return the G-test p-value for the hypothesis that transitions of `label` ignore `other_label`."""
    table = np.zeros((label.max() + 1, other_label.max() + 1, label.max() + 1))
    np.add.at(table, (label[:, None], other_label[:, None], label), pair_counts)
    rows, columns = table.sum(axis=2, keepdims=True), table.sum(axis=1, keepdims=True)
    expected = rows * columns / np.maximum(table.sum(axis=(1, 2), keepdims=True), 1)
    statistic = 2 * (xlogy(table, table) - xlogy(table, expected)).sum()
    degrees = np.maximum((rows > 0).sum(axis=(1, 2)) - 1, 0) @ np.maximum(
        (columns > 0).sum(axis=(1, 2)) - 1, 0
    )
    # Where each value of `label` occurs with one value of `other_label`, the channels determine each other.
    return float(chdtrc(degrees, statistic)) if degrees else float(other_label.max() == 0)


def _find_confined_levels(data: _FittedData) -> Iterator[tuple[Finding, bool]]:
    """Yield the levels that few molecules show, and whether that is a problem: if those molecules seem to be
    another species, or if the further levels renumber the states that rate laws name."""
    counts, condition = data.frame_counts, get_condition_index(data.traces)
    is_fitted = counts.sum(axis=1) > 0
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    is_carrier = (counts > 0) & (fractions >= 0.05 * fractions.max(axis=0))
    confined = {}
    for level, carriers in enumerate(is_carrier.T):
        peers = is_fitted & np.isin(condition, condition[carriers])
        if peers.sum() < MIN_MOLECULE_COUNT or carriers.sum() > MAX_CARRIER_FRACTION * peers.sum():
            continue
        # The entries that the other molecules would have made at the carriers' rate.
        entry_rate = (data.jump_counts[:, level].sum() + 1) / (
            counts[carriers].sum() - counts[carriers, level].sum() + 1
        )
        if entry_rate * counts[peers & ~carriers].sum() > 3 * (peers & ~carriers).sum():
            confined[level] = carriers
    if not confined:
        return
    levels, carriers = list(confined), np.any(list(confined.values()), axis=0)
    is_minority = carriers.sum() <= MAX_CARRIER_FRACTION * is_fitted.sum()
    is_separate = np.count_nonzero(fractions[carriers][:, levels].sum(axis=1) > 0.9) > 0
    details = "; ".join(
        f"level {level} only in {data.format_names(flags)}" for level, flags in confined.items()
    )
    yield (
        Finding(
            "confined_levels",
            f"Some levels occur in few of the {is_fitted.sum()} molecules: {details}.",
            "Plot those traces. If they are aggregates or mislabelled, reject them with "
            "find_masks(traces, exclude=[...]); if they are a subpopulation, fit them separately.",
        ),
        bool((is_minority and is_separate) or data.has_laws),
    )
