"""Send an array to the device without waiting for the work that is queued there."""

import numpy as np
import torch
from torch import Tensor


def to_device(array: np.ndarray | Tensor, device: str) -> Tensor:
    """A copy to CUDA from ordinary memory may first wait for every kernel before it."""
    tensor = torch.as_tensor(array)
    if device == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
