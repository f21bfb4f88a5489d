"""The memory that a model's weights take."""

import gguf
import numpy as np
import pytest

from tools.babbler_model import Babbler
from tools.random_model import Shape


class Repacked(Babbler):
    """ggml repacks Q4_0 on any CPU with AVX2 or NEON's dot product."""

    def add_matrix(self, name, *shape):
        blocks = np.zeros((shape[0], shape[1] // 32 * 18), np.uint8)
        self.writer.add_tensor(f"{name}.weight", blocks, raw_dtype=gguf.GGMLQuantizationType.Q4_0)


def test_weights_that_are_repacked_are_resident_once(kvsift, serve, tmp_path):
    def measure(layers):
        shape = Shape(layers=layers, width=1024, feed_forward=4096, vocabulary=2048)
        model = Repacked(shape).save(tmp_path / f"{layers}.gguf")
        server = serve(model=model)
        assert server.post("/completion", prompt="Hi", n_predict=1).is_success
        return np.array([server.memory("VmHWM"), model.stat().st_size])

    resident, weights = measure(24) - measure(4)
    assert resident == pytest.approx(weights, rel=0.25)
