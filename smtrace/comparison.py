"""Questions that take several fits: which model predicts best, and how far the priors move the answer."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from smtrace.analysis.access import get_group, get_recorded_traces, get_requested_model, model_of
from smtrace.analysis.diagnose import diagnose
from smtrace.analysis.labels import attach_units
from smtrace.analysis.tables import levels, rates
from smtrace.fitting import fit_unwarned
from smtrace.inference.predictive import compute_frame_log_densities
from smtrace.io.oversampling import expand_stride
from smtrace.io.results import InferenceData
from smtrace.io.traces import select_traces
from smtrace.models.priors import Priors
from smtrace.models.settings import Model, check_count
from smtrace.models.unmasked_data import select_unmasked
from smtrace.preparation import Prepared, prepare_traces
from smtrace.simulation import sites
from smtrace.workflow.new_traces import score_traces

type Fold = tuple[xr.Dataset, Callable[[InferenceData], np.ndarray]]  # training data, and a scorer of its fit

REFIT_OPTIONS = {"chains": 2, "draws": 200}
# Factors on the fitted priors; a prior that is a pair has a factor for each entry.
PRIOR_VARIANTS: dict[str, dict[str, Any]] = {
    "favour more states": {"gamma_prior": (1, 5), "alpha_prior": (1, 5), "strictness": 0.5},
    "favour fewer states": {"gamma_prior": (1, 0.2), "alpha_prior": (1, 0.2), "strictness": 2},
    "wider levels": {"level_sd": 3},
    "more noise": {"noise": 3},
    "less noise": {"noise": 1 / 3},
    "stickier": {"kappa_prior": (10, 1)},
    "less sticky": {"kappa_prior": (0.1, 1)},
}


def compare(
    data: Any,
    models: Mapping[str, Model],
    *,
    hold_out: Literal["blocks", "traces"] = "blocks",
    folds: int = 4,
    block: int | None = None,
    dt: float | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Rank models by how well they predict held-out blocks of frames, or held-out traces.

    The traces are cut into blocks of `block` frames (by default a hundredth of the longest trace, from 5
    to 100), assigned in turn to the folds. Each model is fitted with one fold missing. A missing block then
    scores its density given the frames before it, averaged over that posterior. With
    `hold_out="traces"`, whole traces are assigned to the folds, and `score_traces` scores them. Other options
    go to `fit`.

    Returns
    -------
    pandas.DataFrame
        The table of `arviz.compare`, best model first, so that `elpd_diff` is negative for the others.
        `warning` is True if any of the model's fits failed `diagnose`.
    """
    if not isinstance(models, Mapping) or not models:
        raise ValueError("models must be a dict of names to models, such as {'iHMM': IHMM(), 'ICON': ICON()}")
    masks, stride = options.pop("masks", True), options.pop("stride", None)
    if hold_out not in ("blocks", "traces") or (hold_out == "traces" and block):
        raise ValueError(f"hold_out must be 'blocks', or 'traces' without block=, not {hold_out!r}")
    check_count("folds", folds, 2, 100)
    prepared = prepare_traces(data, dt=dt, masks=masks, stride=stride, automatic=True)
    splits = _split_blocks(prepared, folds, block) if hold_out == "blocks" else _split_traces(prepared, folds)
    options = REFIT_OPTIONS | options | {"stride": prepared.stride}
    scores: dict[str, list[np.ndarray]] = {name: [] for name in models}
    has_failed = dict.fromkeys(models, False)
    for training, score_fold in splits:
        conditioned = {}
        for name, model in models.items():
            idata = fit_unwarned(training, model, **options)
            conditioned[name] = bool(model_of(idata).varying_brightness)
            if len(set(conditioned.values())) > 1:
                raise ValueError(
                    f"the fits differ in varying_brightness ({conditioned}), so their densities are of "
                    "different quantities; give every model the same varying_brightness="
                )
            scores[name].append(score_fold(idata))
            has_failed[name] |= not diagnose(idata).ok
    pointwise = {name: np.concatenate(by_fold) for name, by_fold in scores.items()}
    return _build_comparison_table(pointwise, folds).assign(warning=pd.Series(has_failed))


def _split_blocks(prepared: Prepared, folds: int, block: int | None) -> Iterator[Fold]:
    traces, unmasked = prepared.traces, select_unmasked(prepared.traces)
    if "condition" in traces.coords:
        raise ValueError("the traces have conditions, so compare needs hold_out='traces'")
    block = block or int(np.clip(unmasked.lengths.max() // 100, 5, 100))
    check_count("block", block, 1, max(len(unmasked.signal) // folds, 1))
    block_index = np.arange(len(unmasked.signal)) // block

    def score_blocks(fold: int, idata: InferenceData) -> np.ndarray:
        log_densities = compute_frame_log_densities(unmasked, model_of(idata), sites(idata))
        by_sample = [np.bincount(block_index, values)[fold::folds] for values in log_densities]
        return logsumexp(by_sample, axis=0, b=1 / len(by_sample))

    for fold in range(folds):
        training = traces.copy(deep=True)
        training["signal"].values[np.flatnonzero(unmasked.kept)[block_index % folds == fold]] = np.nan
        yield expand_stride(training, prepared.stride, prepared.lengths), partial(score_blocks, fold)


def _split_traces(prepared: Prepared, folds: int) -> Iterator[Fold]:
    traces = expand_stride(prepared.traces, prepared.stride, prepared.lengths)
    indices = np.flatnonzero(np.bincount(traces["trace"], traces["mask"] == 0))
    if len(indices) < folds:
        raise ValueError(f"folds={folds} needs as many unmasked traces, but the data have {len(indices)}")
    labels = (
        traces["condition"].to_numpy() if "condition" in traces.coords else np.full(len(prepared.lengths), "")
    )

    def score_held_out(held_out: np.ndarray, idata: InferenceData) -> np.ndarray:
        tables = [
            score_traces(
                idata,
                select_traces(traces, held_out[labels[held_out] == label].tolist()),
                condition=label or None,
            )
            for label in dict.fromkeys(labels[held_out].tolist())
        ]
        return np.concatenate([table["log_predictive_density"] for table in tables])

    for fold in range(folds):
        held_out = indices[fold::folds]
        yield (
            select_traces(traces, np.setdiff1d(indices, held_out).tolist()),
            partial(score_held_out, held_out),
        )


def _build_comparison_table(pointwise: dict[str, np.ndarray], folds: int) -> pd.DataFrame:
    """Return ArviZ's table for each model's held-out log densities, without its columns for PSIS."""
    import arviz_stats
    from arviz_stats.utils import ELPDDataLOOKFold

    estimates = {
        name: ELPDDataLOOKFold(
            elpd=values.sum(),
            se=values.std() * np.sqrt(len(values)),
            p=np.nan,
            n_samples=0,
            n_data_points=len(values),
            scale="log",
            warning=False,
            good_k=None,  # type: ignore[arg-type]
            elpd_i=xr.DataArray(values),
            n_folds=folds,
        )
        for name, values in pointwise.items()
    }
    return arviz_stats.compare(estimates, round_to="none").drop(columns=["p", "diag_elpd"])


def sensitivity(
    idata: InferenceData, variants: Mapping[str, Priors | Model] | None = None, **options: Any
) -> pd.DataFrame:
    """Fit the same data under other priors or models, and show how far the levels and rates move.

    Parameters
    ----------
    variants
        Names with a `Priors`, which replaces the priors of the requested model, or with a whole model. By
        default, seven changes of the fitted priors.
    options
        Passed to `fit`. Masks, stride and seed are those of `idata`.

    Returns
    -------
    pandas.DataFrame
        A row for `idata` itself ("as fitted") and for each variant: the numbers of `levels` and `states`;
        `ok` from `diagnose`; `level_shift` and `rate_shift`, the largest change of a median in half-widths
        of the fitted 95% interval (for rates, in logarithms); and the medians, as `level_0` and `rate_0_1`.
        Levels and rates of a variant with another number of levels do not correspond, and are NaN.
    """
    attrs = get_group(idata, "posterior").attrs
    requested, fitted = get_requested_model(idata), model_of(idata)
    requested = replace(requested, poisson=fitted.poisson, varying_brightness=fitted.varying_brightness)
    variants = _build_default_variants(fitted.priors) if variants is None else variants
    if not (isinstance(variants, Mapping) and all(isinstance(v, Priors | Model) for v in variants.values())):
        raise ValueError(f"variants must be a dict of names to Priors or models, not {variants!r}")
    options = REFIT_OPTIONS | {"seed": int(attrs["seed"]), "stride": int(attrs["stride"])} | options
    traces, reference = get_recorded_traces(idata), _list_estimates(idata)
    rows = {"as fitted": _summarize_variant(idata, reference)}
    for name, variant in variants.items():
        model = variant if isinstance(variant, Model) else replace(requested, priors=variant)
        rows[name] = _summarize_variant(fit_unwarned(traces, model, **options), reference)
    return attach_units(pd.DataFrame.from_dict(rows, orient="index").rename_axis("priors"), idata)


def _build_default_variants(priors: Priors) -> dict[str, Priors]:
    stated = (
        {"without stated levels and rates": priors.drop_stated_priors()} if priors.has_stated_priors else {}
    )
    return stated | {
        name: replace(
            priors, **{field: np.multiply(getattr(priors, field), by) for field, by in factors.items()}
        )
        for name, factors in PRIOR_VARIANTS.items()
    }


def _list_estimates(idata: InferenceData) -> dict[str, pd.DataFrame]:
    """Return the median, lower and upper bound of every level and of every rate between levels, by name."""
    level_table, rate_table = levels(idata), rates(idata, "levels")
    columns = [name for name in level_table if name.startswith("level") and f"{name}_lower" in level_table]
    level_rows = {
        f"{name}_{index}": row[[name, f"{name}_lower", f"{name}_upper"]].to_list()
        for name in columns
        for index, row in level_table.iterrows()
    }
    keys = [name for name in ("source", "target", "condition") if name in rate_table]
    rate_rows = {
        "_".join(["rate", *(str(row[key]) for key in keys)]): [row["rate"], row["lower"], row["upper"]]
        for row in rate_table.to_dict("records")
    }
    return {
        kind: pd.DataFrame.from_dict(rows, orient="index", columns=["median", "lower", "upper"], dtype=float)
        for kind, rows in {"level": level_rows, "rate": rate_rows}.items()
    }


def _summarize_variant(idata: InferenceData, reference: dict[str, pd.DataFrame]) -> dict[str, Any]:
    level_index, estimates = get_group(idata, "posterior")["level_index"], _list_estimates(idata)
    row = {"levels": int(level_index.max()) + 1, "states": level_index.size, "ok": diagnose(idata).ok}
    if not estimates["level"].index.equals(reference["level"].index):
        return row
    for kind, transform in {"level": np.positive, "rate": np.log}.items():
        with np.errstate(divide="ignore", invalid="ignore"):  # a forbidden rate is 0
            expected, actual = transform(reference[kind]), transform(estimates[kind])
        shift = 2 * (actual["median"] - expected["median"]) / (expected["upper"] - expected["lower"])
        row[f"{kind}_shift"] = shift.abs().max()
    return row | estimates["level"]["median"].to_dict() | estimates["rate"]["median"].to_dict()
