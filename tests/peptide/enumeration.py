"""Random parameters, and the likelihood by enumeration over individual dyes."""

from collections import defaultdict
from itertools import product

import numpy as np
from scipy.stats import norm


def draw_params(rng, channels):
    keys = (
        "edman_failure",
        "detach",
        "initial_detach",
        "initial_detach_decay",
        "initial_block",
        "cyclic_block",
    )
    models = [
        {
            "p_bleach": rng.uniform(0.02, 0.4),
            "p_dud": rng.uniform(0.05, 0.6),
            "mu": (mu := 10 ** rng.uniform(-3, 4)),
            "sig": mu * rng.uniform(0.1, 0.3),
            "offset": mu * rng.uniform(-0.2, 0.2),
            "bg_sig": mu * rng.uniform(0.1, 0.5),
            "interactions": [
                {"other_channel": c, "effect": rng.uniform(-0.2, 0.3), "flat_effect": rng.uniform(0, 0.2)}
                for c in range(channels)
            ],
        }
        for _ in range(channels)
    ]
    return {f"p_{key}": rng.uniform(0.02, 0.4) for key in keys} | {"channel_models": models}


def enumerate_survivors(dyes, loss):
    for outcomes in product([True, False], repeat=len(dyes)):
        probability = np.prod(
            [1 - loss(dye) if is_live else loss(dye) for dye, is_live in zip(dyes, outcomes, strict=True)]
        )
        yield tuple(dye for dye, is_live in zip(dyes, outcomes, strict=True) if is_live), probability


def enumerate_likelihood(reads, dye_seq, params, *, seen_only):
    """Sum over which individual dyes are alive, with no merging of states."""
    models = params["channel_models"]

    def get_rate(key):
        return lambda dye: models[int(dye_seq[dye])][key]

    def list_outcomes(key):
        return [(True, params[key]), (False, 1 - params[key])]

    def compute_density(image, dyes):
        counts, total = [sum(dye_seq[dye] == str(c) for dye in dyes) for c in range(len(models))], 1
        for c, model in enumerate(models):
            brightness = counts[c]
            for entry in model["interactions"]:
                if (others := counts[entry["other_channel"]] - (entry["other_channel"] == c)) >= 1:
                    brightness *= (1 - entry["flat_effect"]) * (1 - entry["effect"]) ** others
            deviation = np.sqrt(model["bg_sig"] ** 2 + brightness * model["sig"] ** 2)
            total = total * norm.pdf(image[:, c], model["offset"] + brightness * model["mu"], deviation)
        return total

    sites = [i for i, residue in enumerate(dye_seq) if residue != "."]
    weights = {
        (dyes, blocked, 0): probability * block_probability
        for dyes, probability in enumerate_survivors(sites, get_rate("p_dud"))
        for blocked, block_probability in list_outcomes("p_initial_block")
        if dyes or not seen_only
    }
    seen = sum(weights.values())
    for cycle, image in enumerate(reads.transpose(1, 0, 2)):
        detach = params["p_detach"] + params["p_initial_detach"] * np.exp(
            -params["p_initial_detach_decay"] * cycle
        )
        following = defaultdict(float)
        for (dyes, blocked, removed), weight in weights.items():
            weight = weight * compute_density(image, dyes)
            following[(), True, 0] += weight * detach
            events = (
                enumerate_survivors(dyes, get_rate("p_bleach")),
                list_outcomes("p_cyclic_block"),
                list_outcomes("p_edman_failure"),
            )
            for (survivors, a), (blocks, b), (fails, c) in product(*events):
                now = removed + (not (blocked or blocks or fails))
                state = tuple(dye for dye in survivors if dye >= now), blocked or blocks, now
                following[state] += weight * (1 - detach) * a * b * c
        weights = following
    return sum(weights.values()) / seen
