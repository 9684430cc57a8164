"""The lookup as a model of Triton's Python back end, which loads this file as its model.py."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import triton_python_backend_utils as backend  # type: ignore[import-not-found]


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        path = json.loads(arguments["model_config"])["parameters"]["table"]["string_value"]
        self._table = np.asarray(np.load(path, mmap_mode="r"))

    def execute(self, requests: Sequence[Any]) -> list[Any]:
        ids = (backend.get_input_tensor_by_name(each, "ids").as_numpy() for each in requests)
        rows = (backend.Tensor("rows", self._table.take(each, axis=0)) for each in ids)
        return [backend.InferenceResponse([each]) for each in rows]
