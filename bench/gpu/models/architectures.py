"""Published architectures with seeded random weights, so that nothing has to be downloaded."""

import copy
import multiprocessing
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import export
import numpy as np
import torch
from case import Call, Case
from samples import Feed, sentences
from torch import Tensor
from transformers import (
    BertConfig,
    BertModel,
    GPT2Config,
    GPT2LMHeadModel,
    ResNetConfig,
    ResNetForImageClassification,
)


def minilm() -> Any:
    config = BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    return BertModel(config, add_pooling_layer=False)


def resnet(**config: Any) -> Any:
    model = ResNetForImageClassification(ResNetConfig(num_labels=1000, **config))
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            # Unlike the identity that they start as, these keep the activations' scale.
            module.weight.uniform_(0.4, 0.9)
            module.bias.normal_(0, 0.1)
    return model


def text(batch: int, length: int) -> Feed:
    return sentences(np.random.default_rng(0), batch, length, 30522, padded=True)


def images(batch: int) -> Feed:
    noise = np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)
    return {"pixel_values": noise}


def next_token(batch: int, past: int) -> Feed:
    rng = np.random.default_rng(0)
    return {
        "input_ids": rng.integers(0, 50257, (batch, 1)),
        "attention_mask": np.ones((batch, past + 1), np.int64),
        "position_ids": np.full((batch, 1), past),
    } | {
        f"past_key_values.{layer}.{part}": rng.standard_normal((batch, 12, past, 64), np.float32)
        for layer in range(6)
        for part in ("key", "value")
    }


def encode(name: str, dtype: torch.dtype, inputs: Sequence[Tensor]) -> list[Call]:
    model = placed(name, dtype, inputs[0].device)
    ids, mask, types = inputs
    return [lambda: model(ids, attention_mask=mask, token_type_ids=types).last_hidden_state]


def classify(name: str, dtype: torch.dtype, inputs: Sequence[Tensor]) -> list[Call]:
    (x,) = inputs
    planar = placed(name, dtype, x.device)
    last = placed(name, dtype, x.device, torch.channels_last)
    return [
        lambda: planar(x).logits,
        lambda: last(x.contiguous(memory_format=torch.channels_last)).logits,
    ]


def decode(name: str, dtype: torch.dtype, inputs: Sequence[Tensor]) -> list[Call]:
    model = placed(name, dtype, inputs[0].device)
    return [lambda: export.decode(model, *inputs)[0]]


@dataclass(frozen=True)
class Architecture:
    build: Callable[[], Any]
    trace: Callable[[Any, Path], None]
    peers: Callable[[str, torch.dtype, Sequence[Tensor]], list[Call]]
    feed: Callable[..., Feed]
    sizes: Sequence[tuple[int, ...]]
    precisions: Sequence[str] = ("float32", "float16")


ARCHITECTURES = {
    "MiniLM": Architecture(
        minilm,
        export.trace_encoder,
        encode,
        text,
        [(1, 16), (8, 128), (32, 128), (128, 256)],
        ("float32", "tf32", "float16", "bfloat16"),
    ),
    "ResNet-18": Architecture(
        partial(resnet, layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512]),
        export.trace_classifier,
        classify,
        images,
        [(1,), (32,)],
    ),
    "ResNet-50": Architecture(
        resnet,
        export.trace_classifier,
        classify,
        images,
        [(1,), (32,)],
        ("float32", "tf32", "float16"),
    ),
    "distilgpt2 step": Architecture(
        lambda: GPT2LMHeadModel(GPT2Config(n_layer=6)),
        export.trace_decoder,
        decode,
        next_token,
        [(1, 127), (16, 127)],
    ),
}


def build(name: str) -> Any:
    torch.manual_seed(0)
    with torch.no_grad():
        return ARCHITECTURES[name].build().eval()


@cache
def placed(
    name: str, dtype: torch.dtype, device: torch.device, layout: torch.memory_format | None = None
) -> Any:
    if dtype == torch.float32 and layout is None:
        return build(name).to(device)
    model = copy.deepcopy(placed(name, torch.float32, device)).to(dtype)
    return model if layout is None else model.to(memory_format=layout)


def cases(folder: Path) -> Iterator[Case]:
    for name, model in ARCHITECTURES.items():
        path = folder / f"{name}.onnx"
        feeds = {size: cache(partial(model.feed, *size)) for size in model.sizes}
        for precision in model.precisions:
            for size, feed in feeds.items():
                shown = "x".join(map(str, size))
                yield Case(name, shown, precision, path, feed, partial(model.peers, name))


def export_one(name: str, path: Path) -> None:
    unfinished = path.with_suffix(".part")
    ARCHITECTURES[name].trace(build(name), unfinished)
    unfinished.rename(path)


@contextmanager
def exporting(folder: Path, wanted: re.Pattern[str]) -> Iterator[Callable[[], object]]:
    """Gives a function that waits for the files. It forks, so it comes before CUDA and gRPC."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = {case.name: case.source for case in cases(folder) if wanted.search(case.label)}
    missing = [(name, p) for name, p in paths.items() if isinstance(p, Path) and not p.exists()]
    with multiprocessing.get_context("fork").Pool(len(missing) or 1) as pool:
        yield pool.starmap_async(export_one, missing).get
