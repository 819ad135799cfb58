"""Hugging Face folders of any size, written without ever holding their weights."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import transformers


def empty_model(model_type: str, **settings: Any) -> Any:
    """Its tensors have names and shapes, but no values."""
    config = transformers.AutoConfig.for_model(model_type, **settings)
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(config)


def write_safetensors(folder: Path, tensors: dict[str, torch.Tensor], data: Iterable[Any]) -> int:
    """Writes `data` as the BF16 values of all the tensors in turn, and returns their size.

    Bytes that are left over are dropped. Missing ones are a hole in the file, which takes no disk.
    """
    header, size = {}, 0
    for name, tensor in tensors.items():
        end = size + 2 * tensor.numel()
        header[name], size = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": [size, end]}, end
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with (folder / "model.safetensors").open("wb") as file:
        end = file.write(len(text).to_bytes(8, "little") + text) + size
        for part in data:
            if file.tell() >= end:
                break
            file.write(part)
        file.truncate(end)
    return size
