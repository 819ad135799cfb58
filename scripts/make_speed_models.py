#!/usr/bin/env python3
"""Writes random weights at the layer sizes of published models, for timing every family and type.

    1b-q8_0.gguf, 1b-q4_k_m.gguf    all the layers of Llama-3.2-1B
    long.gguf                       three layers of SmolLM2-135M, for long contexts
    families/NAME.gguf              a few layers of a model of each family, in Q8_0 (see speed_sizes.py)
    types/TYPE.gguf, types/bf16/    four layers of the 1B, all in one type; and as a Hugging Face folder

llama.cpp's converter chooses the settings, names and shapes, and llama-quantize the types of Q4_K_M.
It needs torch, transformers and 22 GB of disk, and prints a table of what it has written.
"""

import argparse
import logging
import sys
from itertools import groupby
from pathlib import Path

import transformers
from servers import print_heading, print_row
from speed_sizes import FAMILIES, ONE_B, ONE_B_SHORT, SMALL_SHORT, TYPES

# Each has its sizes and its GGUF type, which a folder lacks.
OUTPUTS = {
    **{f"1b-{kind}.gguf": (ONE_B, kind) for kind in ["q4_k_m", "q8_0"]},
    **{f"families/{name}.gguf": (cut, "q8_0") for name, cut in FAMILIES.items()},
    **{f"types/{kind}.gguf": (ONE_B_SHORT, kind) for kind in TYPES},
    "long.gguf": (SMALL_SHORT, "q8_0"),
    "types/bf16": (ONE_B_SHORT, ""),
}


def selected_by(output: str) -> set[str]:
    path = Path(output)
    return {output, path.stem, path.parts[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument(
        "--llama-cpp", type=Path, required=True, help="its source, built in build/ with shared libraries"
    )
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="SmolLM2's")
    parser.add_argument(
        "--only", nargs="+", default=OUTPUTS, metavar="NAME", help="such as 1b-q8_0, jamba, q4_k or families"
    )
    args = parser.parse_args()
    if unknown := set(args.only).difference(*map(selected_by, OUTPUTS)):
        parser.error(f"no model is named {', '.join(sorted(unknown))}")
    binaries = args.llama_cpp.resolve() / "build/bin"
    if not (binaries / "libggml-base.so").exists():
        parser.error(f"{binaries} has no libggml-base.so")

    # The converter needs its own version of the gguf package.
    sys.path[:0] = [str(args.llama_cpp), str(args.llama_cpp / "gguf-py")]
    from random_gguf import RandomModel

    logging.disable(logging.WARNING)
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.tokenizer)
    wanted = [output for output in OUTPUTS if selected_by(output) & set(args.only)]
    print_heading(["File", "Sizes of", "Layers", "GB"])
    for cut, outputs in groupby(wanted, lambda output: OUTPUTS[output][0]):
        model = RandomModel(cut, tokenizer, binaries)
        layers = f"{cut.layers} of {cut.of_layers}" + (f" ({cut.remark})" if cut.remark else "")
        for output in outputs:
            path, kind = args.out / output, OUTPUTS[output][1]
            path.parent.mkdir(parents=True, exist_ok=True)
            if kind:
                model.write_gguf(path, kind)
            else:
                model.write_folder(path)
                path /= "model.safetensors"
            print_row([output, cut.published, layers, f"{path.stat().st_size / 1e9:.2f}"])


if __name__ == "__main__":
    main()
