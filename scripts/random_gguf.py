"""GGUF files with random weights. `sys.path` must hold llama.cpp's source folder and its `gguf-py`."""

import copy
import json
import math
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import conversion
import gguf
from empty_models import empty_model, write_safetensors
from gguf import GGMLQuantizationType as Kind
from random_tensors import RandomTensors, small_tensor
from speed_sizes import CONTEXT, Cut, Settings
from transformers.core_model_loading import revert_weight_conversion


class RandomModel:
    def __init__(self, cut: Cut, tokenizer: Any, binaries: Path) -> None:
        self.tokenizer, self.binaries = tokenizer, binaries
        self.random = RandomTensors(binaries / "libggml-base.so")
        settings: Settings = cut.settings | {
            "num_hidden_layers": cut.layers,
            "max_position_embeddings": CONTEXT,
        }
        settings |= {"vocab_size": len(tokenizer), "vocab_size_per_layer_input": len(tokenizer)}
        settings |= {
            f"{end}_token_id": getattr(tokenizer, f"{end}_token_id") for end in ["bos", "eos", "pad"]
        }
        model = empty_model(**copy.deepcopy(settings))
        self.config = model.config
        self.config.architectures = [type(model).__name__]
        tensors = model.state_dict()
        if self.config.tie_word_embeddings:
            del tensors["lm_head.weight"]
        self.tensors = revert_weight_conversion(model, tensors)
        self.layout = self.convert(cut)

    def convert(self, cut: Cut) -> Any:
        """The converter's settings and list of tensors. It is lazy, so it never reads the weights."""
        settings = cut.settings | self.config.to_dict() | {"num_hidden_layers": cut.layers}
        if "num_experts_per_tok" not in cut.settings:
            # transformers fills these in, and the converter then takes a dense Nemotron for one with experts.
            settings = {
                key: value for key, value in settings.items() if not re.search("experts|_group$", key)
            }
        family = conversion.get_model_class(self.config.architectures[0])
        family.no_mtp = True
        with (
            tempfile.TemporaryDirectory() as name,
            mock.patch.object(conversion.ModelBase, "load_hparams", lambda *_, **__: copy.deepcopy(settings)),
        ):
            folder = Path(name)
            self.write_folder(folder, hollow=True)
            # The converter reads it both directly and through transformers, which would respell it.
            (folder / "config.json").write_text(json.dumps(settings))
            converter = family(folder, gguf.LlamaFileType.MOSTLY_Q8_0, folder, model_name="random")
            converter.set_vocab = converter._set_vocab_gpt2
            converter.get_vocab_base_pre = lambda _: "smollm"
            converter.prepare_tensors()
            converter.prepare_metadata(vocab_only=False)
        converter.gguf_writer.add_context_length(CONTEXT)
        return converter.gguf_writer

    def write_folder(self, folder: Path, hollow: bool = False) -> None:
        """Every vector is taken for a norm's weights, as in a llama."""
        self.config.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        values = (
            self.random.matrix(name, tuple(tensor.shape), Kind.BF16)
            if tensor.ndim > 1
            else gguf.quantize(small_tensor("norm", tuple(tensor.shape), "llama"), Kind.BF16)
            for name, tensor in self.tensors.items()
        )
        write_safetensors(folder, self.tensors, [] if hollow else values)

    def write_gguf(self, path: Path, type_name: str) -> None:
        """All matrices have the named type, but for Q4_K_M's mix and gpt-oss's experts."""
        infos = self.layout.tensors[0]
        matrices = [name for name, info in infos.items() if info.dtype != Kind.F32]
        label = type_name.upper()
        kinds = self.mix(path, label) if label == "Q4_K_M" else dict.fromkeys(matrices, Kind[label])
        if self.layout.arch == "gpt-oss":
            kinds |= {name: Kind.MXFP4 for name in matrices if "_exps" in name}

        writer = gguf.GGUFWriter(path, self.layout.arch)
        writer.kv_data = [dict(self.layout.kv_data[0])]
        writer.add_file_type(next(known for known in gguf.LlamaFileType if f"_{label}" in known.name))
        for name, info in infos.items():
            kind = kinds.get(name, Kind.F32)
            size = math.prod(gguf.quant_shape_to_byte_shape(info.shape, kind))
            writer.add_tensor_info(name, info.shape, None, size, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name, info in infos.items():
            if name.startswith("rope_"):
                values = info.tensor
            elif name in kinds:
                # A token must outweigh its context, or routers would send a whole prompt to the same experts.
                loud = name == "token_embd.weight" and "output.weight" in infos
                values = self.random.matrix(name, info.shape, kinds[name], 1.0 if loud else None)
            else:
                values = small_tensor(name, info.shape, self.layout.arch)
            writer.write_tensor_data(values)
        writer.close()

    def mix(self, scratch: Path, label: str) -> dict[str, Any]:
        """The type that llama-quantize would give each matrix."""
        self.write_gguf(scratch, "q8_0")
        command = [
            str(self.binaries / "llama-quantize"),
            "--dry-run",
            "--allow-requantize",
            str(scratch),
            label,
        ]
        plan = subprocess.run(command, check=True, capture_output=True, text=True).stderr
        return {name: Kind[kind.upper()] for name, kind in re.findall(r"\] (\S+) .* MiB \((\w+)\)", plan)}
