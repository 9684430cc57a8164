"""Fetches and exports the real models that the tests and `./dev bench models` use.

Each becomes NAME.onnx in the folder, with a free batch size and length, unless it is there.
"""

import argparse
import os
import shutil
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

# The repository and file of those that come as ONNX, and so need no PyTorch.
PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
}
OPSET = 17
# By name: an example, and the names of its free axes.
Inputs = Mapping[str, tuple[Any, dict[int, str]]]
Outputs = Mapping[str, dict[int, str]]


def fetch(repository: str, file: str, path: Path) -> None:
    shutil.copyfile(hf_hub_download(repository, file), path)


def trace(
    model: Any,
    call: Callable[..., Any],
    inputs: Inputs,
    outputs: Outputs,
    path: Path,
    fold: bool = True,
) -> None:
    """Exports `call`, which runs `model`, by the tracing exporter that Optimum also uses."""
    import torch

    module = torch.nn.Module()
    module.model = model
    module.forward = call
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            tuple(example for example, _ in inputs.values()),
            str(path),
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={name: axes for name, (_, axes) in inputs.items()} | dict(outputs),
            opset_version=OPSET,
            do_constant_folding=fold,
            dynamo=False,
        )


def trace_classifier(model: Any, path: Path, fold: bool = True) -> None:
    """Without `fold`, the BatchNormalization nodes stay."""
    import torch

    inputs = {"pixel_values": (torch.zeros(1, 3, 224, 224), {0: "batch_size"})}
    trace(model, lambda x: model(x).logits, inputs, {"logits": {0: "batch_size"}}, path, fold)


def trace_encoder(model: Any, path: Path, output: str = "last_hidden_state") -> None:
    import torch

    axes = {0: "batch_size", 1: "sequence_length"}
    ids = torch.ones(2, 5, dtype=torch.int64)
    # With padding in the example, the trace cannot take a short cut that ignores the mask.
    inputs = {
        "input_ids": (ids, axes),
        "attention_mask": (ids.triu().flip(1), axes),
        "token_type_ids": (ids * 0, axes),
    }

    def call(*values: Any) -> Any:
        return model(**dict(zip(inputs, values, strict=True)))[output]

    trace(model, call, inputs, {output: {0: "batch_size"} if output == "logits" else axes}, path)


def decode(model: Any, ids: Any, mask: Any, positions: Any, *held: Any) -> Any:
    """One step of a decoder, with each layer's keys and values given and returned."""
    from transformers import DynamicCache

    cache = DynamicCache(config=model.config)
    for layer, keys, values in zip(cache.layers, held[::2], held[1::2], strict=True):
        # Through `update`, each would be copied once more, joined to an empty tensor.
        layer.lazy_initialization(keys, values)
        layer.keys, layer.values = keys, values
    result = model(ids, past_key_values=cache, attention_mask=mask, position_ids=positions)
    return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def trace_decoder(model: Any, path: Path) -> None:
    import torch

    config = model.config
    batch, length, past = 2, 3, 4
    axes = {0: "batch_size", 1: "sequence_length"}
    ids = torch.ones(batch, length, dtype=torch.int64)
    mask = torch.ones(batch, past + length, dtype=torch.int64).triu()
    inputs = {
        "input_ids": (ids, axes),
        "attention_mask": (mask, {0: "batch_size", 1: "total_length"}),
        "position_ids": (ids.cumsum(1), axes),
    }
    outputs = {"logits": axes}
    for layer in range(config.n_layer):
        for part in ("key", "value"):
            held = torch.zeros(batch, config.n_head, past, config.n_embd // config.n_head)
            inputs[f"past_key_values.{layer}.{part}"] = (held, {0: "batch_size", 2: "past_length"})
            outputs[f"present.{layer}.{part}"] = {0: "batch_size", 2: "total_length"}
    trace(model, lambda *values: decode(model, *values), inputs, outputs, path)


def resnet(repository: str, path: Path, fold: bool) -> None:
    from transformers import AutoModelForImageClassification

    trace_classifier(AutoModelForImageClassification.from_pretrained(repository), path, fold)


def cross_encoder(path: Path) -> None:
    from transformers import AutoModelForSequenceClassification

    repository = "cross-encoder/ms-marco-MiniLM-L6-v2"
    trace_encoder(AutoModelForSequenceClassification.from_pretrained(repository), path, "logits")


def distilgpt2(path: Path) -> None:
    from transformers import AutoModelForCausalLM

    trace_decoder(AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), path)


MODELS: dict[str, Callable[[Path], None]] = {
    **{name: partial(fetch, *source) for name, source in PUBLISHED.items()},
    "resnet18": partial(resnet, "microsoft/resnet-18", fold=False),
    "distilgpt2": distilgpt2,
    "resnet50": partial(resnet, "microsoft/resnet-50", fold=True),
    "cross_encoder": cross_encoder,
}


def default_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("EXPORTED_MODELS") or cache / "tensord/models")


def export(name: str, folder: Path) -> Path:
    path = folder / f"{name}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part")
        MODELS[name](unfinished)
        unfinished.rename(path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--folder", type=Path, default=default_folder(), help="$EXPORTED_MODELS, or %(default)s"
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(MODELS)}; all")
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in MODELS:
            parser.error(f"the models are {', '.join(MODELS)}, not {name!r}")
    for name in arguments.names or MODELS:
        path = export(name, arguments.folder)
        print(f"{path}: {path.stat().st_size / 2**20:.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
