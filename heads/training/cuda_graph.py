"""A forward and backward pass as one CUDA graph. Its hundreds of small kernels take longer to launch than to run."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


class CapturedBackward:
    """Captures `run_backward`, which reads `static_inputs`, accumulates gradients in place and returns the loss.

    Args:
        run_backward: It must launch the same kernels for any input values, and read nothing back to the host.
        static_inputs: The tensors that `replay` overwrites.
        state: Everything that `run_backward` modifies in place. Capturing leaves it unchanged.
    """

    def __init__(self, run_backward: Callable[[], Tensor], static_inputs: Sequence[Tensor], state: Sequence[Tensor]):
        self._static_inputs = static_inputs
        self._graph = torch.cuda.CUDAGraph()
        saved_state = [tensor.clone() for tensor in state]
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        linalg_library = torch.backends.cuda.preferred_linalg_library()
        torch.backends.cuda.preferred_linalg_library("cusolver")  # MAGMA synchronises with the host.
        try:
            with torch.cuda.stream(stream):
                run_backward()  # cuBLAS and cuSOLVER allocate their handles on first use, which cannot be captured.
                with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                    self._loss = run_backward()
        finally:
            torch.backends.cuda.preferred_linalg_library(linalg_library)
            torch.cuda.current_stream().wait_stream(stream)
            for tensor, saved in zip(state, saved_state, strict=True):
                tensor.copy_(saved)

    def replay(self, inputs: Sequence[Tensor]) -> Tensor:
        """Run the pass on `inputs`. The next call overwrites the returned loss."""
        for static_input, tensor in zip(self._static_inputs, inputs, strict=True):
            static_input.copy_(tensor)
        self._graph.replay()
        return self._loss
