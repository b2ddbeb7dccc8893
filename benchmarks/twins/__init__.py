"""The methods in eager PyTorch, on our weights, to time and test ours against."""

import torch


class Later:
    """A scalar that can be read without waiting for the work queued after it, as JAX's can."""

    def __init__(self, value: torch.Tensor) -> None:
        self._value = value.detach().to("cpu", non_blocking=True)
        self._copied = torch.cuda.current_stream().record_event() if value.is_cuda else None

    def __float__(self) -> float:
        if self._copied is not None:
            self._copied.synchronize()
        return self._value.item()
