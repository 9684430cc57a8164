"""Serves a workload under PyTriton, in each setup: `peer.py minilm|lookup FILE PORT THREADS`."""

import dataclasses
import signal
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
from pytriton.decorators import batch
from pytriton.model_config import DynamicBatcher, ModelConfig, Tensor
from pytriton.triton import Triton, TritonConfig, TritonSecurityConfig

MAX_BATCH = 32
INPUTS = ("input_ids", "attention_mask", "token_type_ids")
OUTPUT = "last_hidden_state"
IDS, WIDTH = 256, 64


@dataclasses.dataclass(frozen=True)
class Setup:
    """One way to spend the threads. The benchmark tries each, and keeps the fastest."""

    instances: int
    threads: int
    #: None: without the batcher.
    delay_us: int | None

    @property
    def name(self) -> str:
        return f"setup_{self.instances}x{self.threads}_{self.delay_us}"

    def __str__(self) -> str:
        batcher = "no batcher" if self.delay_us is None else f"delay {self.delay_us} µs"
        return f"instances {self.instances}, threads {self.threads}, {batcher}"


def minilm_setups(threads: int) -> list[Setup]:
    # A second instance with all threads computes while the first one's replies are passed on.
    shares = sorted({(1, threads), (2, threads), (threads, 1)})
    return [Setup(*share, delay) for share in shares for delay in (0, 5000)]


def lookup_setups(threads: int) -> list[Setup]:
    """For the Python back end by itself."""
    batched = [Setup(count, 1, delay) for count in (threads, 2 * threads) for delay in (0, 2000)]
    return [*dict.fromkeys([Setup(threads, 1, None), Setup(1, 1, 0), *batched])]


def proxied_setups(threads: int) -> list[Setup]:
    """For the lookup under PyTriton, which is that back end and one more process."""
    return [Setup(1, 1, 0), Setup(threads, 1, None)]


def lookup_instance(path: str) -> Callable[..., Any]:
    table = np.asarray(np.load(path, mmap_mode="r"))
    return lambda requests: [{"rows": table.take(each["ids"], axis=0)} for each in requests]


def minilm_instance(path: str, threads: int) -> Callable[..., Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Triton's own threads and the client need the cores between two batches.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def infer(**inputs: Any) -> dict[str, Any]:
        return {OUTPUT: session.run([OUTPUT], inputs)[0]}

    batched: Callable[..., Any] = batch(infer)
    return batched


def bind_minilm(triton: Any, path: str, threads: int) -> None:
    for setup in minilm_setups(threads):
        triton.bind(
            model_name=setup.name,
            infer_func=[minilm_instance(path, setup.threads) for _ in range(setup.instances)],
            inputs=[Tensor(name=name, dtype=np.int64, shape=(-1,)) for name in INPUTS],
            outputs=[Tensor(name=OUTPUT, dtype=np.float32, shape=(-1, 384))],
            config=model_config(setup),
            strict=False,
        )


def bind_lookup(triton: Any, path: str, threads: int) -> None:
    for setup in proxied_setups(threads):
        triton.bind(
            model_name=setup.name,
            infer_func=[lookup_instance(path) for _ in range(setup.instances)],
            inputs=[Tensor(name="ids", dtype=np.int64, shape=(IDS,))],
            outputs=[Tensor(name="rows", dtype=np.float32, shape=(IDS, WIDTH))],
            config=model_config(setup),
            strict=False,
        )


def model_config(setup: Setup) -> Any:
    delay = setup.delay_us
    batcher = None if delay is None else DynamicBatcher(max_queue_delay_microseconds=delay)
    return ModelConfig(max_batch_size=MAX_BATCH, batcher=batcher)


def main() -> None:
    workload, path, port, threads = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
    # Only an orderly end removes its shared memory and its temporary folders.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    config = TritonConfig(
        grpc_address="127.0.0.1", grpc_port=port, allow_http=False, allow_metrics=False
    )
    # The default also keeps the statistics from clients, and perf_analyzer reads them.
    closed = ["shared-memory", "model-repository", "trace", "logging"]
    security = TritonSecurityConfig(restricted_endpoints=closed)
    with Triton(config=config, security_config=security) as triton:
        bind = bind_minilm if workload == "minilm" else bind_lookup
        bind(triton, path, threads)
        triton.serve()


if __name__ == "__main__":
    main()
