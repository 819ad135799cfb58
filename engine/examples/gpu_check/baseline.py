"""The GPU's ceilings, and transformers on the work that `speed.rs` times. Needs torch and transformers."""

import statistics
import time
from collections.abc import Callable

import torch
from transformers import AutoModelForCausalLM, LlamaConfig
from transformers import __version__ as transformers_version

PROMPT, DECODED = 512, 64
LLAMA_8B = {
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
}


def seconds(work: Callable[[], object], runs: int) -> float:
    """The median, by the host's clock."""
    times = []
    for _ in range(runs):
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def ceilings() -> None:
    source = torch.randn(1 << 30)
    target = torch.empty_like(source)
    copy = seconds(lambda: target.copy_(source), 21)
    print(f"copy, bytes read and written: {2 * source.nbytes / copy / 1e12:.3f} TB/s")
    size, products = 8192, 10
    a, b = torch.randn(2, size, size, dtype=torch.bfloat16)
    product = seconds(lambda: [a @ b.T for _ in range(products)], 5) / products
    print(f"BF16 product: {2 * size**3 / product / 1e12:.0f} TFLOP/s")


def prompts(streams: int, length: int) -> torch.Tensor:
    return torch.randint(LLAMA_8B["vocab_size"], (streams, length))


def prefill_rate(model: torch.nn.Module, length: int) -> float:
    return length / seconds(lambda: model(prompts(1, length), logits_to_keep=1), 3)


def decode_rate(model: torch.nn.Module, streams: int) -> float:
    state = model(prompts(streams, PROMPT), logits_to_keep=1)

    def decode() -> None:
        step = state
        for _ in range(DECODED):
            step = model(step.logits.argmax(-1), past_key_values=step.past_key_values)
        step.past_key_values.crop(-DECODED)

    return streams * DECODED / seconds(decode, 3)


def main() -> None:
    torch.set_grad_enabled(False)
    torch.set_default_device("cuda")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, transformers {transformers_version}")
    ceilings()
    model = AutoModelForCausalLM.from_config(LlamaConfig.from_dict(LLAMA_8B), dtype=torch.bfloat16).eval()
    for length in PROMPT, 4096, 16384:
        print(f"prefill {length}: {prefill_rate(model, length):.1f} tokens/s")
    for streams in 1, 32:
        print(f"decode after {PROMPT}, {streams} at once: {decode_rate(model, streams):.1f} tokens/s")


if __name__ == "__main__":
    main()
