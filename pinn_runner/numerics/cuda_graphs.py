"""CUDA graphs: an epoch is hundreds of small kernels, and launching them one by one costs more than running them."""

import gc
from collections.abc import Callable
from typing import Any

import torch


class CudaGraph:
    """If `template` is on a GPU, captures a function's kernels at the first call and replays them at every call.

    So the function may read its inputs only from tensors that are updated in place, it may not synchronize with the
    host, and the next call overwrites its outputs. On a CPU the function is just called.
    """

    def __init__(self, template: torch.Tensor) -> None:
        self._graph = torch.cuda.CUDAGraph() if template.is_cuda else None
        self._outputs: Any = None

    def __call__[T](self, function: Callable[[], T]) -> T:
        if self._graph is None:
            return function()
        if self._outputs is None:
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                function()  # a warm-up: compilation, autotuning and FFT planning cannot be captured
            gc.disable()  # freeing an earlier graph would invalidate the capture
            try:
                with torch.cuda.graph(self._graph, stream=stream):
                    self._outputs = function()
            finally:
                gc.enable()
        self._graph.replay()
        return self._outputs
