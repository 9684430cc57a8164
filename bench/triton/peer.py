"""Serves an ONNX file under PyTriton, once for each setup: `peer.py FILE PORT THREADS`."""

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


@dataclasses.dataclass(frozen=True)
class Setup:
    """One way to spend the threads. The benchmark tries each, and keeps the fastest."""

    instances: int
    threads: int
    delay_us: int

    @property
    def name(self) -> str:
        return f"minilm_{self.instances}x{self.threads}_{self.delay_us}"

    def __str__(self) -> str:
        return f"instances {self.instances}, threads {self.threads}, delay {self.delay_us} µs"


def setups(threads: int) -> list[Setup]:
    # A second instance with all threads computes while the first one's replies are passed on.
    shares = sorted({(1, threads), (2, threads), (threads, 1)})
    return [Setup(*share, delay) for share in shares for delay in (0, 5000)]


def instance(path: str, threads: int) -> Callable[..., Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Triton's own threads and the client need the cores between two batches.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def infer(**inputs: Any) -> dict[str, Any]:
        return {OUTPUT: session.run([OUTPUT], inputs)[0]}

    batched: Callable[..., Any] = batch(infer)
    return batched


def main() -> None:
    path, port, threads = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    # Only an orderly end removes its shared memory and its temporary folders.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    config = TritonConfig(
        grpc_address="127.0.0.1", grpc_port=port, allow_http=False, allow_metrics=False
    )
    # The default also keeps the statistics from clients, and perf_analyzer reads them.
    closed = ["shared-memory", "model-repository", "trace", "logging"]
    security = TritonSecurityConfig(restricted_endpoints=closed)
    with Triton(config=config, security_config=security) as triton:
        for setup in setups(threads):
            triton.bind(
                model_name=setup.name,
                infer_func=[instance(path, setup.threads) for _ in range(setup.instances)],
                inputs=[Tensor(name=name, dtype=np.int64, shape=(-1,)) for name in INPUTS],
                outputs=[Tensor(name=OUTPUT, dtype=np.float32, shape=(-1, 384))],
                config=ModelConfig(
                    max_batch_size=MAX_BATCH,
                    batcher=DynamicBatcher(max_queue_delay_microseconds=setup.delay_us),
                ),
                strict=False,
            )
        triton.serve()


if __name__ == "__main__":
    main()
