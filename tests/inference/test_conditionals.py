"""With the path held, the parameter updates must sample the model's own density.

Under a density p, the score d log p / dx has mean 0 and its product with x has mean -1 (Stein's
identities). The score comes from differentiating the NumPyro model, which shares no update code.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import smtrace as smt
from smtrace.inference.keys import fold_in
from smtrace.inference.sweep import draw_parameters
from tests.inference.small_models import PLAIN, SmallModel, compile_quickly, compute_z_limit

pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.slow]
BATCHES, BATCH = 100, 200


def compute_score(small, sites):
    """Return each site in unconstrained form, and the log density's gradient there."""
    positive = [
        n for n in small.names if n in ("alpha", "gamma", "kappa") or "precision" in n or "factor" in n
    ]

    def compute_log_density(free):
        values = {
            name: jax.nn.log_softmax(value) if name.startswith("log_") else value
            for name, value in free.items()
        }
        values |= {name: jnp.exp(free[name]) for name in positive}
        return small.compute_log_density(sites | values) + sum(free[name].sum() for name in positive)

    free = {name: jnp.log(sites[name]) if name in positive else sites[name] for name in small.names}
    return free, jax.grad(compute_log_density)(free)


@pytest.mark.parametrize(
    "model",
    [
        pytest.param(smt.ICON.published(3, nodes=(3, 4), **PLAIN), id="published"),
        pytest.param(smt.ICON(3, nodes=3, own_levels=True, **PLAIN), id="sticky, own levels"),
    ],
)
def test_updates_agree_with_the_log_density(model):
    small = SmallModel(model, channels=2)

    def run_updates(key):
        given = small.simulate_sites(key)
        path = small.arrange_path(given["path"])

        def apply_update(sites, count):
            parameters, lanes, context = small.build_inputs(sites)
            drawn = draw_parameters(
                fold_in(np.uint64(5), count), parameters, path, lanes, context, small.structure
            )[0]
            sites = sites | small.get_sites(drawn)
            return sites, compute_score(small, sites)

        return jax.lax.scan(apply_update, given, jnp.arange(BATCHES * BATCH))[1]

    values, gradients = jax.device_get(compile_quickly(run_updates)(jax.random.key(2, impl="philox4x32")))
    scores = {}
    for name in small.names:
        identities = [gradients[name]]
        if not name.startswith("log_"):
            identities.append((values[name] - values[name].mean(axis=0)) * gradients[name] + 1)
        means = np.stack(identities, axis=-1).reshape(BATCHES, BATCH, -1).mean(axis=1)
        scores[name] = np.abs(means.mean(axis=0)) / means.std(axis=0, ddof=1) * np.sqrt(BATCHES)
    limit = 1.1 * compute_z_limit(
        sum(map(len, scores.values()))
    )  # the error is itself estimated, from 100 batches
    assert {name: z.max() for name, z in scores.items() if not z.max() < limit} == {}
