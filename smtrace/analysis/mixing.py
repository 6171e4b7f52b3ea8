"""Have the chains mixed?"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from smtrace.analysis.access import get_group
from smtrace.analysis.convergence import MIN_DRAWS, convergence
from smtrace.analysis.verdict import Finding
from smtrace.io.results import InferenceData

MAX_R_HAT = 1.05
MIN_ESS = 100
MIN_TAIL_ESS = 50
ESS_GROWTH_MARGIN = 2  # over growth in proportion to the draws, since a transient may yet end
MORE_DRAWS = "Sample for longer (draws=)."


def describe_poor_mixing(table: pd.DataFrame, scope: str) -> Iterator[tuple[str, str]]:
    """Yield the check and message of the worst quantity with this `affects` in a `convergence` table."""
    table = table[table["affects"] == scope]
    if table["r_hat"].max() > MAX_R_HAT:
        worst = table["r_hat"].idxmax()
        yield (
            "r_hat",
            f"The chains disagree on the {worst}: R-hat is {table['r_hat'].max():.2f}, above {MAX_R_HAT}.",
        )
        return
    for column, limit, kind in (("ess", MIN_ESS, ""), ("ess_tail", MIN_TAIL_ESS, " in its tails")):
        if (size := table[column].min()) < limit:
            yield (
                "ess",
                f"The {table[column].idxmin()} has only {size:.0f} effective draws{kind}; it needs {limit}.",
            )
            return


def is_mixing_attainable(idata: InferenceData, draw_ratio: float) -> bool:
    """Return whether `draw_ratio` times as many draws could reach `MIN_ESS`."""
    sizes = convergence(idata).query("affects != 'detail'")["ess"]
    return bool((ESS_GROWTH_MARGIN * draw_ratio * sizes >= MIN_ESS).all())


def find_mixing_problems(idata: InferenceData, table: pd.DataFrame | None = None) -> Iterator[Finding]:
    """Yield the problems that more draws may cure. Only `posterior` is read."""
    posterior, table = get_group(idata, "posterior"), convergence(idata) if table is None else table
    if posterior.sizes["draw"] < MIN_DRAWS:
        yield Finding("ess", f"{posterior.sizes['draw']} draws per chain are too few to judge.", MORE_DRAWS)
    for scope in ("levels", "rates"):
        for check, message in describe_poor_mixing(table, scope):
            yield Finding(check, message, MORE_DRAWS, scope)
    for name in ("levels", "states"):
        by_chain = posterior[f"n_{name}"].transpose("chain", "draw").to_numpy()
        if (by_chain == np.bincount(by_chain.ravel()).argmax()).mean(axis=1).min() < 0.5:
            modes = ", ".join(str(np.bincount(chain).argmax()) for chain in by_chain)
            message = f"The number of {name} is not settled: the chains favour {modes}."
            yield Finding(
                f"n_{name}", message, f"{MORE_DRAWS} See `counts`.", "levels" if name == "levels" else "rates"
            )
            return
