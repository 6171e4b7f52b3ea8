"""Do the dwells in each level last as long as the fitted rates say?"""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtrc, gammainc, rel_entr

from smtrace.analysis.access import model_of
from smtrace.analysis.conditions import split_conditions
from smtrace.analysis.dwells import LifeTable, build_life_tables, draw_survival_curves
from smtrace.analysis.labels import get_state_labels
from smtrace.analysis.outcome import Outcome
from smtrace.io.results import InferenceData

MAX_GAP = 0.1  # between the survival curves
MAX_FLICKER = 0.05  # share of dwells; each false one also splits a true one, so rates rise twice as much
MIN_DWELLS = 10
FRAMES_OF_PATHS = 100_000
AGE_CUTS = (0.85, 0.6, 0.35, 0.15, 0.04)  # ages are grouped where the model's survival passes these
BRIEFEST_BLURRED = 0.5  # with blur, paths miss too much of a level that fewer visits outlast a frame in


def check_dwells(idata: InferenceData) -> Iterator[Outcome]:
    """Yield the outcomes of each condition."""
    for condition, part in split_conditions(idata).items():
        for outcome in _check_condition(part):
            where, message = (
                f"{outcome.where} in {condition!r}",
                f"In condition {condition!r}: {outcome.message}",
            )
            yield outcome._replace(where=where, message=message) if condition else outcome


def _check_condition(idata: InferenceData) -> Iterator[Outcome]:
    """Yield an outcome per level, whose size is the largest gap between the observed and fitted survival;
    then one for all levels, whose size is the share of dwells that last one frame beyond those expected."""
    labels, blur = get_state_labels(idata, "levels"), model_of(idata).blur
    firsts = []
    for level, life in build_life_tables(idata, "levels", FRAMES_OF_PATHS).items():
        if life.at_risk[0] < MIN_DWELLS:
            continue
        ages = life.list_ages()
        sparse = np.maximum(np.median(draw_survival_curves(idata, labels == level, ages), axis=0), 1e-300)
        expected = np.exp(np.interp(np.arange(ages[-1] + 1), ages, np.log(sparse)))
        if blur and expected[1] < BRIEFEST_BLURRED:
            continue
        firsts.append(life.at_risk[0] * np.array([1, 1 - life.survival()[1], 1 - expected[1]]))
        gap = (life.survival() - expected)[1:][life.at_risk >= MIN_DWELLS / 2]
        size = np.abs(gap).max()
        if gap[np.argmax(np.abs(gap) > size / 2)] > 0:
            cause = "too few are brief, as when leaving takes several steps or brief visits are missed"
            advice = "Fit an HMM whose scheme has those steps, or quote mean dwell times in place of rates."
        else:
            cause = "too many are brief, as when two lifetimes hide in one level or molecules differ"
            advice = (
                "Look at plot.dwells. Give that level another state, as in HMM(3, level_index=(0, 0, 1))."
            )
        message = f"The dwells in level {level} stray from the fitted survival by {size:.0%}: {cause}."
        yield Outcome(
            "dwells", f"level {level}", size, MAX_GAP, _compute_p_value(life, expected), message, advice
        )
    if firsts:
        yield _check_flicker(*np.sum(firsts, axis=0))


def _check_flicker(dwells: float, seen: float, expected_count: float) -> Outcome:
    size = (seen - expected_count) / dwells
    message = (
        f"Too many dwells last just one frame: {seen / dwells:.0%} against {expected_count / dwells:.0%}. "
        "If noise with long tails passes for these jumps, the rates are too high."
    )
    advice = "Look at plot.trace. Set tails=True or, if the brief dwells are real, add a state for them."
    p_value = gammainc(max(seen, 1e-9), expected_count)  # the Poisson tail
    return Outcome("dwells", "one frame long", size, MAX_FLICKER, p_value, message, advice)


def _compute_p_value(life: LifeTable, expected: np.ndarray) -> float:
    """Return that of a likelihood-ratio test of the exits in each group of ages."""
    hazard = np.clip(1 - expected[1:] / expected[:-1], 1e-12, 1 - 1e-12)
    groups = np.digitize(expected[:-1], AGE_CUTS)
    at_risk, ended, expected_count = (
        np.bincount(groups, counts) for counts in (life.at_risk, life.ended, life.at_risk * hazard)
    )
    deviance = (
        2
        * (
            rel_entr(ended, expected_count)
            + rel_entr(np.maximum(at_risk - ended, 0), at_risk - expected_count)
        ).sum()
    )
    return chdtrc(np.count_nonzero(at_risk), max(deviance, 0))
