"""Tame random values for tensors, by their GGUF names, in any of ggml's types."""

import ctypes
import math
import zlib
from pathlib import Path
from typing import Any

import gguf
import numpy as np

BLOCK = 256
POOL_BLOCKS = 1024


class RandomTensors:
    def __init__(self, libggml_base: Path) -> None:
        self.quantize = ctypes.CDLL(str(libggml_base)).ggml_quantize_chunk
        pointer, count = ctypes.c_void_p, ctypes.c_int64
        self.quantize.argtypes = [ctypes.c_int, pointer, pointer, count, count, count, pointer]
        self.pools: dict[tuple[Any, float], Any] = {}

    def matrix(self, name: str, shape: tuple[int, ...], kind: Any, deviation: float | None = None) -> Any:
        """Its bytes. Quantizing is slow, so they are blocks picked at random from a small quantized pool."""
        deviation = deviation or shape[-1] ** -0.5
        if (kind, deviation) not in self.pools:
            noise = np.random.default_rng(0).normal(0, deviation, (POOL_BLOCKS, BLOCK)).astype(np.float32)
            pool = np.empty(gguf.quant_shape_to_byte_shape(noise.shape, kind), np.uint8)
            self.quantize(kind, noise.ctypes.data, pool.ctypes.data, 0, POOL_BLOCKS, BLOCK, None)
            self.pools[kind, deviation] = pool
        picks = seeded(name).integers(POOL_BLOCKS, size=math.prod(shape) // BLOCK)
        blocks = self.pools[kind, deviation].take(picks, axis=0)
        return blocks.reshape(gguf.quant_shape_to_byte_shape(shape, kind))


def seeded(name: str) -> Any:
    return np.random.default_rng(zlib.crc32(name.encode()))


def small_tensor(name: str, shape: tuple[int, ...], architecture: str) -> Any:
    """One that GGUF always holds in F32. Recurrent layers decay as a newly initialised Mamba does."""
    random = seeded(name)
    if name.endswith("ssm_a"):
        values = -random.uniform(1, 16, shape)
    elif name.endswith("ssm_dt.bias"):
        values = random.uniform(math.log(0.001), math.log(0.1), shape)
    elif name.endswith(("bias", "sinks.weight")):
        values = random.normal(0, 0.02, shape)
    elif architecture == "gemma4" and "attn_k_norm" in name:
        # Gemma 4 does not scale its attention scores.
        values = np.full(shape, shape[-1] ** -0.5)
    elif "norm" in name or name.endswith(("ssm_d", "scale.weight")):
        values = random.normal(1, 0.02, shape)
    else:
        values = random.normal(0, shape[-1] ** -0.5, shape)
    return values.astype(np.float32)
