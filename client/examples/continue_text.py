"""Continues a text with distilgpt2, whose key-value cache stays on the server.

Start a server with `./dev serve`, export the model with `./dev export --folder models distilgpt2`,
then run `./dev python client/examples/continue_text.py models/distilgpt2.onnx "Once upon a time"`.
"""

import argparse
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt

import tensord

Tokens = npt.NDArray[np.int64]


def generate(
    client: tensord.Client, model: tensord.Program, ids: Tokens, mask: Tokens, steps: int
) -> Iterator[Tokens]:
    """Yields the likeliest next token of each row of `ids`, which is padded on the left."""
    pasts = [name for name in model.inputs if name.startswith("past_key_values.")]
    _, heads, _, size = model.inputs[pasts[0]].shape or ()
    nothing = np.zeros((len(ids), int(heads or 0), 0, int(size or 0)), np.float32)
    cache: list[Any] = [nothing] * len(pasts)
    prefix = f"cache/{uuid.uuid4()}/"
    try:
        for _ in range(steps):
            # The logits come back. Each other output replaces the cache tensor that it extends.
            logits, *cache = model(
                input_ids=ids,
                attention_mask=mask,
                position_ids=np.maximum(mask.cumsum(1) - 1, 0)[:, -ids.shape[1] :],
                **dict(zip(pasts, cache, strict=True)),
                store_as=["", *(prefix + name for name in pasts)],
                idle_seconds=60,  # In case this process dies.
            )
            ids = logits[:, -1:].argmax(-1)
            mask = np.pad(mask, ((0, 0), (0, 1)), constant_values=1)
            yield ids[:, 0]
    finally:
        client.delete(prefix=prefix)


def main() -> None:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the ONNX file")
    parser.add_argument("prompt")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--address")
    arguments = parser.parse_args()
    vocabulary = hf_hub_download("distilbert/distilgpt2", "tokenizer.json")
    tokenizer = Tokenizer.from_file(vocabulary).compile()
    ids = np.array([tokenizer.encode(arguments.prompt).ids], np.int64)
    if not ids.size:
        parser.error("the prompt is empty")
    with tensord.connect(arguments.address) as client:
        model = client.load("distilgpt2", arguments.model)
        tokens = generate(client, model, ids, np.ones_like(ids), arguments.steps)
        print(arguments.prompt + tokenizer.decode([int(token) for (token,) in tokens]))


if __name__ == "__main__":
    main()
