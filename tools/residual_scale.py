"""Makes a copy of a Granite model that ik_llama.cpp can run.

Its commit 8337e4cd3 applies Granite's residual scale after it has added the residual, and so writes nonsense. With the
scale folded into the weights before the residual, the model computes the same in either order.
"""

import shutil
from pathlib import Path

import gguf
import numpy as np

FIELD = "granite.residual_scale"


def with_folded_scale(model: Path, copy: Path) -> Path:
    """Returns the model itself if it has no such scale."""
    if FIELD not in gguf.GGUFReader(model).fields:
        return model
    if not copy.exists():
        partial = Path(shutil.copy(model, copy.with_suffix(".partial")))
        reader = gguf.GGUFReader(partial, "r+")
        scale = reader.fields[FIELD].parts[-1]
        for tensor in reader.tensors:
            if not tensor.name.endswith(("attn_output.weight", "ffn_down.weight")):
                continue
            if tensor.tensor_type != gguf.GGMLQuantizationType.Q8_0:
                raise ValueError(f"{tensor.name} of {model} is not in Q8_0")
            # A block is an f16 step and 32 bytes.
            steps = tensor.data.reshape(-1).view(np.float16)[::17]
            steps[:] = steps.astype(np.float32) * scale[0]
        scale[0] = 0  # Both engines take that as no scale.
        reader.data.flush()
        partial.rename(copy)
    return copy
