"""Other ways to run an image tower, each beside ours on this CPU, on one thread.

To run them all: pip install onnx onnxscript onnxruntime openvino
"""

import os
import sys
import time

import numpy as np
import pytest
import torch
from PIL import Image
from threadpoolctl import threadpool_limits

from misd.arrays import unit
from misd.encoders.embedder import Embedder
from misd.runtime import hardware

BACKBONE = os.environ.get("MISD_BENCHMARK_BACKBONE", "siglip-b16")
BATCH, IMAGES = 8, 16


class Tower(torch.nn.Module):
    def __init__(self, precision):
        super().__init__()
        self.encoder = Embedder(BACKBONE, precision=precision).encoder
        self.model = self.encoder.model

    def forward(self, pixels):
        return self.encoder._image_features(pixels)


class Candidates:
    """Each method gives a function from a batch of pixels to vectors."""

    def __init__(self, example, folder, monkeypatch):
        self.example, self.folder, self.monkeypatch = example, folder, monkeypatch
        self.auto, self.fp32 = Tower("auto").eval(), Tower("fp32").eval()

    def torch_compile(self):
        self.monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(self.folder))
        return torch.compile(self.auto, dynamic=False, options={"freezing": True})

    def openvino(self):
        """It chooses bf16 by itself where the CPU has it."""
        self.monkeypatch.setitem(sys.modules, "openvino_telemetry", None)
        core = pytest.importorskip("openvino").Core()
        options = {"INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
        compiled = core.compile_model(self._exported(), "CPU", options)
        return lambda pixels: compiled(pixels.numpy())[0]

    def onnx_runtime(self, int8=False):
        self.monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
        runtime, file = pytest.importorskip("onnxruntime"), self._exported()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        session = runtime.InferenceSession(self._quantised(file) if int8 else file, options)
        return lambda pixels: session.run(None, {"pixels": pixels.numpy()})[0]

    def onnx_runtime_int8(self):
        return self.onnx_runtime(int8=True)

    def _exported(self):
        pytest.importorskip("onnxscript")
        file = str(self.folder / "tower.onnx")
        torch.onnx.export(self.fp32, (self.example,), file, verbose=False)
        return file

    def _quantised(self, file):
        import onnx
        from onnxruntime.quantization import quantize_dynamic

        model, small = onnx.load(file), str(self.folder / "int8.onnx")
        del model.graph.value_info[:]  # the quantiser infers the shapes again
        # Without reduce_range, the sums saturate on AVX2.
        options = {"per_channel": True, "reduce_range": True}
        quantize_dynamic(model, small, op_types_to_quantize=["MatMul"], **options)
        return small


@pytest.mark.parametrize("name", [name for name in vars(Candidates) if name[0] != "_"])
@torch.no_grad()
def test_ours_beside(name, beside, siglip, photographs, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "best_device", lambda: "cpu")
    ours = Tower("auto")
    pixels = torch.stack([ours.encoder.preprocess(Image.open(f)) for f in photographs[:IMAGES]])
    batches = pixels.split(BATCH)
    candidates = Candidates(batches[0], tmp_path, monkeypatch)

    def through(tower):
        return lambda: unit(np.concatenate([np.asarray(tower(batch)) for batch in batches]))

    with threadpool_limits(1):
        start = time.perf_counter()
        other = getattr(candidates, name)()
        other(batches[0])
        wait = time.perf_counter() - start
    found = beside(through(ours), {name: through(other)}, rounds=2)
    cosine = (found[name] * through(candidates.fp32)()).sum(1).min()
    print(f"{wait:.0f} s to its first batch; lowest cosine to fp32 {cosine:.7f}")
    assert cosine >= (0.9 if name.endswith("int8") else 0.999)
