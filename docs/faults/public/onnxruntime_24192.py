"""onnxruntime#24192: run a session on device 1 in parallel mode. Needs two GPUs."""

import numpy as np
import onnxruntime
from onnxruntime.datasets import get_example

options = onnxruntime.SessionOptions()
options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
session = onnxruntime.InferenceSession(
    get_example("sigmoid.onnx"), options, providers=[("CUDAExecutionProvider", {"device_id": 1})]
)
print(session.get_providers())
session.run(None, {"x": np.ones((3, 4, 5), dtype=np.float32)})
