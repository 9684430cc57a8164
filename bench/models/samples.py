"""Inputs for the models, and how far apart two results are."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

import tensord

Array = npt.NDArray[Any]
Feed = dict[str, Array]

# Of the largest magnitude in the expected output.
FLOAT32_TOLERANCE = 1e-4
# Activations are rounded to 8 bits before each product. A last-place difference now and then moves
# one to the next code, and the later layers then round differently throughout.
INT8_TOLERANCE = 0.15


def deviation(found: Array, expected: Array) -> float:
    """The largest difference, as a share of the largest magnitude expected."""
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        raise ValueError(f"{found.dtype}{found.shape} is not {expected.dtype}{expected.shape}")
    difference = np.abs(found.astype(np.float64) - expected).max(initial=0)
    return float(difference / (np.abs(expected).max(initial=0) or 1))


def sentences(
    rng: np.random.Generator, batch: int, length: int, vocabulary: int, padded: bool
) -> Feed:
    """With `padded`, all but the first end early."""
    lengths = rng.integers(1 if padded else length, length, (batch, 1), endpoint=True)
    lengths[0] = length
    return {
        "input_ids": rng.integers(0, vocabulary, (batch, length)),
        "attention_mask": (np.arange(length) < lengths).astype(np.int64),
        "token_type_ids": (np.arange(length) > lengths // 2).astype(np.int64),
    }


def feed_for(
    inputs: Mapping[str, tensord.Spec],
    batch: int,
    length: int = 1,
    past: int = 0,
    vocabulary: int = 30522,
    padded: bool = True,
) -> Feed:
    """Random inputs for an image model, an encoder or a decoder, whichever has this signature."""
    rng = np.random.default_rng([batch, length, past])

    def noise(name: str, *free: int) -> Array:
        sizes = iter(free)
        shape = [x if isinstance(x, int) else next(sizes) for x in inputs[name].shape or ()]
        return rng.standard_normal(shape, np.float32)

    if "pixel_values" in inputs:
        return {"pixel_values": noise("pixel_values", batch)}
    feed = sentences(rng, batch, past + length, vocabulary, padded)
    if "position_ids" not in inputs:
        return feed
    mask = feed["attention_mask"]
    mask[:, past:] = 1  # The padding lies in the past.
    return {
        "input_ids": feed["input_ids"][:, past:].copy(),
        "attention_mask": mask,
        "position_ids": mask.cumsum(1)[:, past:] - 1,
    } | {name: noise(name, batch, past) for name in inputs if name.startswith("past_")}
