"""Fake `cuda` tensors that keep their values. torch's own have none, and several bodies look words up by theirs."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
_TAKE_HOST_INDICES = {"__getitem__", "__setitem__", "index_put", "index_put_"}


def _is_on_gpu(tensor):
    return getattr(tensor, "on_fake_gpu", False)


def _is_gpu(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


def pretend_on_gpu(*values):
    for tensor in tree_leaves(values):
        if isinstance(tensor, torch.Tensor):
            tensor.on_fake_gpu = True


class FakeCuda(TorchFunctionMode):
    """Computes on the CPU, and refuses what CUDA refuses: mixing devices, and reading a GPU's tensor as an array."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.__name__
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        on_gpu = any(map(_is_on_gpu, tensors))
        if on_gpu and func == torch.Tensor.device.__get__:
            return CUDA
        if name == "cpu":
            return args[0].clone()
        if any(map(_is_gpu, [*args, *kwargs.values()])):
            args = ["cpu" if _is_gpu(value) else value for value in args]
            result = func(*args, **{key: "cpu" if _is_gpu(value) else value for key, value in kwargs.items()}).clone()
            pretend_on_gpu(result)
            return result
        if on_gpu and name in ("numpy", "__array__"):
            raise TypeError("A cuda tensor cannot become an array.")
        checked = [args[0], *tree_leaves(args[2:])] if name in _TAKE_HOST_INDICES else tensors
        if on_gpu and any(isinstance(t, torch.Tensor) and t.ndim and not _is_on_gpu(t) for t in checked):
            raise RuntimeError(f"{name} got tensors on both cuda and cpu.")
        result = func(*args, **kwargs)
        if on_gpu:
            pretend_on_gpu(result)
        return result
