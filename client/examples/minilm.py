"""Keeps the word embeddings of all-MiniLM-L6-v2 on a tensord server, and queries them.

Start a server with `./dev serve`, then run `./dev python client/examples/minilm.py`.
"""

import argparse
import json
import os
import shlex
import sys

import numpy as np
import numpy.typing as npt
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import CompiledTokenizer, Tokenizer

import tensord

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "The cat sleeps on the warm windowsill.",
    "A kitten is napping by the window.",
    "The central bank raised interest rates again.",
    "Borrowing costs rose after the bank's decision.",
]
CANNOT_DOWNLOAD = 3


def download() -> tuple[npt.NDArray[np.float32], CompiledTokenizer]:
    try:
        weights = hf_hub_download(MODEL, "model.safetensors")
        vocabulary = hf_hub_download(MODEL, "tokenizer.json")
    except Exception as error:  # The hub's errors share no base with those of its HTTP library.
        print(f"cannot download {MODEL}: {' '.join(str(error).split())}", file=sys.stderr)
        sys.exit(CANNOT_DOWNLOAD)
    tokenizer = Tokenizer.from_file(vocabulary)
    tokenizer.padding = None
    return load_file(weights)["embeddings.word_embeddings.weight"], tokenizer.compile()


def demonstrate(client: tensord.Client, address: str) -> None:
    table, tokenizer = download()
    resident = client.put("minilm", table)
    print(f"Stored {resident}, {resident.nbytes / 2**20:.0f} MiB.")

    # The sentences differ in length, so their ids go end to end, with offsets to tell them apart.
    tokens = [tokenizer.encode(text, add_special_tokens=False).ids for text in SENTENCES]
    ids = np.concatenate(tokens)
    offsets = np.cumsum([0, *map(len, tokens)])

    rows = client.run("lookup_table", resident, ids)
    np.testing.assert_array_equal(rows, table[ids])
    print(f"lookup_table: {len(ids)} token ids give {rows.shape}, equal to NumPy's rows.")

    pooled = client.run("embedding_bag", resident, ids, offsets, mode="mean")
    expected = np.stack([table[sentence].mean(axis=0) for sentence in tokens])
    np.testing.assert_allclose(pooled, expected, rtol=0, atol=1e-7)
    difference = np.abs(pooled - expected).max()
    print(f"embedding_bag: {pooled.shape}, at most {difference:.1g} from NumPy's means.")

    print("\nThe nearest sentence to each, by the cosine of their mean word vectors:")
    unit = pooled / np.linalg.norm(pooled, axis=1, keepdims=True)
    similarity = unit @ unit.T
    np.fill_diagonal(similarity, -1)
    for sentence, scores in zip(SENTENCES, similarity, strict=True):
        print(f"  {scores.max():.2f}  {sentence}  ~  {SENTENCES[scores.argmax()]}")

    request = {
        "op": "embedding_bag",
        "inputs": [{"ref": "minilm"}, {"values": tokens[:1]}],
        "attrs": {"mode": "mean"},
        "encoding": "text",
    }
    data = json.dumps(request, separators=(",", ":"))
    print("\nThe table stays on the server. This pools the first sentence:")
    print(
        shlex.join(["grpcurl", "-plaintext", "-d", data, address, "tensord.v1.TensorService/Run"])
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--address", default=os.environ.get("TENSORD_ADDRESS", "localhost:50051"))
    address = parser.parse_args().address
    with tensord.connect(address) as client:
        try:
            client.info()
        except tensord.UnavailableError as error:
            sys.exit(f"no server answers at {address}; start one with ./dev serve ({error})")
        demonstrate(client, address)


if __name__ == "__main__":
    main()
