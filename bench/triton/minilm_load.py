"""MiniLM on short sentences, beside ONNX Runtime under PyTriton."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import peer
import servers
from comparison import MODES, Bench, Load, Request
from huggingface_hub import hf_hub_download
from ratios import record
from servers import Target
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
PADDED_LENGTH = 16
SECONDS = 4

SENTENCES = [
    " ".join(parts)
    for parts in itertools.product(
        ["How do I", "Where can my sister", "Why would anyone", "Should we"],
        ["return", "repair", "pay for", "get rid of"],
        ["a bicycle?", "these shoes?", "an old washing machine?", "the blue lamp from Oslo?"],
    )
]


def tokenize(padded: bool) -> list[Request]:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.padding = None
    encoder = tokenizer.compile()
    requests = []
    for sentence in np.random.default_rng(0).permutation(SENTENCES):
        ids = list(encoder.encode(str(sentence)).ids)
        padding = [0] * (PADDED_LENGTH - len(ids) if padded else 0)
        rows = ids + padding, [1] * len(ids) + padding, [0] * len(ids) + padding
        requests.append(dict(zip(peer.INPUTS, np.array(rows, np.int64)[:, None], strict=True)))
    return requests


def make_load(model: Path, seconds: float, padded: bool) -> Load:
    single = onnxruntime.SessionOptions()
    single.intra_op_num_threads = 1
    reference = onnxruntime.InferenceSession(model, single)
    requests = tokenize(padded)
    shortest, *_, longest = sorted(request["input_ids"].size for request in requests)
    what = f"padded to {longest} tokens" if padded else f"{shortest} to {longest} tokens"
    expected = [reference.run(None, request)[0] for request in requests]
    return Load(f"MiniLM, {what}", requests, peer.OUTPUT, expected, 1e-4, seconds, trial_seconds=3)


def run(bench: Bench) -> None:
    options = bench.options
    model = Path(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    folder = bench.work / "minilm-models/minilm"
    (folder / "1").mkdir(parents=True)
    shutil.copy(model, folder / "1/model.onnx")
    (folder / "config.pbtxt").write_text(
        f'backend: "onnxruntime"\nmax_batch_size: {peer.MAX_BATCH}\ndynamic_batching {{}}\n'
    )
    setups = peer.minilm_setups(options.threads)
    with (
        servers.tensord(options.server, folder.parent, "minilm", options.threads) as ours,
        servers.pytriton("minilm", model, setups, options.threads, bench.work, bench.env) as theirs,
    ):
        targets = {str(setup): Target(theirs, setup.name) for setup in setups}
        for padded in (True, False) if options.unpadded else (True,):
            load = make_load(model, options.seconds or SECONDS, padded)
            record("served MiniLM", load.title, bench.compare(load, ours, targets).per_second)
            for mode in MODES if padded else ():
                if mode != options.mode:
                    rate = bench.analyze(ours, load, load.trial_seconds, mode).per_second
                    bench.notes.append(
                        f"{load.title}: tensord in {mode} mode, {rate:.0f} a second."
                    )
