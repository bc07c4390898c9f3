"""Our CPU engines against ONNX Runtime and OpenVINO. It needs `pip install onnxruntime onnxscript openvino`."""

import sys
from pathlib import Path
from statistics import median

import torch
from torch import Tensor, nn

from benchmarks.timing import Rows, seconds_of
from morn.pipeline.encoders.frames import CPU_BATCH_FRAMES
from morn.pipeline.encoders.loading import load_image_model
from morn.pipeline.encoders.prepared import prepare

ROUND_COUNT = 7


class FrameFeatures(nn.Module):
    """A tower with its features as its only output, for export."""

    def __init__(self, tower: nn.Module) -> None:
        super().__init__()
        self.tower = tower

    def forward(self, images: Tensor) -> Tensor:
        return self.tower(images)[0]


def runtimes(work: Path) -> Rows:
    """Milliseconds a frame in float32 on one thread, which is how extraction uses each core."""
    sys.modules["openvino_telemetry"] = None  # OpenVINO then reports no usage.
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    rows = [{"encoder": name, **time_runtimes(name, work / f"{name}.onnx")} for name in ("RN50", "ViT-B-32")]
    torch.set_num_threads(thread_count)
    return rows


@torch.no_grad()
def time_runtimes(name: str, onnx_path: Path) -> dict[str, float]:
    import onnxruntime
    import openvino

    model = load_image_model(name)
    engine = prepare(model).engine("float32", torch.device("cpu"))
    images = torch.randn(CPU_BATCH_FRAMES, 3, model.framing.size, model.framing.size)
    channels_last = images.contiguous(memory_format=torch.channels_last)
    torch.onnx.export(FrameFeatures(model.tower).eval(), (images,), onnx_path, input_names=["images"], verbose=False)
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(onnx_path, options)
    config = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    compiled = openvino.Core().compile_model(onnx_path, "CPU", config)
    encoders = {
        "MORN": lambda: engine(channels_last, False),
        "ONNX Runtime": lambda: session.run(None, {"images": images.numpy()}),
        "OpenVINO": lambda: compiled(images.numpy()),
    }
    rounds = [{runtime: seconds_of(encode) for runtime, encode in encoders.items()} for _ in range(ROUND_COUNT)]
    return {runtime: 1000 * median(times[runtime] for times in rounds) / len(images) for runtime in encoders}
