"""The settings that say where a run's work is done."""

from __future__ import annotations

from typing import Literal

from pydantic import NonNegativeFloat, PositiveInt

from nersys.config.node import Node

Precision = Literal["auto", "fp32", "bf16", "fp16"]


class ResourceConfig(Node):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes GPUs where the cluster has any."""
    precision: Precision = "auto"
    """`auto` takes bf16 where the hardware has it, fp16 on other GPUs and fp32 on other CPUs."""
    accelerator: str | None = None
    """Train only on GPUs of this Ray accelerator type, such as `A10G`."""
    export_accelerator: str | None = None
    """Check the exported graphs on a GPU of this type, such as `T4`."""
    pretrain_workers: PositiveInt | None = None
    """DeepSpeed workers. Default: one for each GPU that is up or, on CPUs, each node."""
    train_workers: PositiveInt = 1
    """DDP workers for each fold and for the student."""
    parallel: PositiveInt | None = None
    """Most trials, folds or labellers at once. Default: as many as the devices and memory allow."""
    checkpoint_minutes: NonNegativeFloat = 5
    """Time between checkpoints."""
