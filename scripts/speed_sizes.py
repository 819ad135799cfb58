"""The models that `make_speed_models.py` writes: a few layers each of published models."""

from dataclasses import dataclass, replace
from typing import Any

Settings = dict[str, Any]
CONTEXT = 32768
WINDOW, FULL = "sliding_attention", "full_attention"
TIED: Settings = {"tie_word_embeddings": True}
TYPES = "f32 f16 bf16 q8_0 q4_0 q4_1 q5_0 q5_1 q2_k q3_k q4_k q5_k q6_k iq4_nl iq4_xs".split()


@dataclass
class Cut:
    published: str
    layers: int
    of_layers: int
    settings: Settings
    remark: str = ""


def sized(model_type: str, width: int, inner: int, heads: tuple[int, int, int], **more: Any) -> Settings:
    """`heads` is the number for queries, the number for keys, and their size."""
    sizes = dict(zip(["num_attention_heads", "num_key_value_heads", "head_dim"], heads, strict=True))
    return {"model_type": model_type, "hidden_size": width, "intermediate_size": inner} | sizes | more


def delta(value_heads: int) -> Settings:
    return {
        "linear_num_key_heads": 16,
        "linear_num_value_heads": value_heads,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "full_attention_interval": 4,
    }


def mamba2(pattern: str, heads: int) -> Settings:
    return {
        "hybrid_override_pattern": pattern,
        "mamba_num_heads": heads,
        "mamba_head_dim": 64,
        "ssm_state_size": 128,
        "n_groups": 8,
        "rms_norm_eps": 1e-5,
    }


ONE_B = Cut("Llama-3.2-1B", 16, 16, sized("llama", 2048, 8192, (32, 8, 64), rope_theta=5e5, **TIED))
ONE_B_SHORT = replace(ONE_B, layers=4)
# Small enough that a slow server gets through 32K tokens in minutes.
SMALL_SHORT = Cut("SmolLM2-135M", 3, 30, sized("llama", 576, 1536, (9, 3, 64), rope_theta=1e5, **TIED))
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 48, "long_factor": [2.0] * 48}

FAMILIES = {
    "llama": Cut("TinyLlama-1.1B", 6, 22, sized("llama", 2048, 5632, (32, 4, 64))),
    "mistral": Cut(
        "Mistral-7B-v0.3",
        2,
        32,
        sized("mistral", 4096, 14336, (32, 8, 128), sliding_window=None, rope_theta=1e6),
    ),
    "qwen2": Cut("Qwen2.5-1.5B", 6, 28, sized("qwen2", 1536, 8960, (12, 2, 128), rope_theta=1e6, **TIED)),
    "qwen3": Cut("Qwen3-1.7B", 6, 28, sized("qwen3", 2048, 6144, (16, 8, 128), rope_theta=1e6, **TIED)),
    "qwen3-moe": Cut(
        "Qwen3-30B-A3B",
        3,
        48,
        sized("qwen3_moe", 2048, 6144, (32, 4, 128), rope_theta=1e6, norm_topk_prob=True)
        | {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768},
    ),
    "qwen3-5": Cut(
        "Qwen3.5-0.8B", 16, 24, sized("qwen3_5_text", 1024, 3584, (8, 2, 256), **delta(16), **TIED)
    ),
    "qwen3-5-moe": Cut(
        "Qwen3.5-35B-A3B",
        4,
        40,
        sized("qwen3_5_moe_text", 2048, 512, (16, 2, 256), shared_expert_intermediate_size=512, **delta(32))
        | {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 512},
        "128 experts of 256",
    ),
    "phi": Cut("Phi-2", 3, 32, sized("phi", 2560, 10240, (32, 32, 80), partial_rotary_factor=0.4)),
    "phi3": Cut(
        "Phi-4-mini",
        3,
        32,
        sized(
            "phi3", 3072, 8192, (24, 8, 128), partial_rotary_factor=0.75, rope_parameters=LONG_ROPE, **TIED
        ),
    ),
    "gemma3": Cut(
        "Gemma-3-1B", 12, 26, sized("gemma3_text", 1152, 6912, (4, 1, 256), sliding_window=512, **TIED)
    ),
    "gemma4": Cut(
        "Gemma-4-E2B",
        7,
        35,
        sized("gemma4_text", 1536, 6144, (8, 1, 256), global_head_dim=512, sliding_window=512, **TIED)
        | {"layer_types": [WINDOW, WINDOW, FULL, WINDOW, WINDOW, WINDOW, FULL], "num_kv_shared_layers": 4}
        | {"use_double_wide_mlp": True, "hidden_size_per_layer_input": 256, "final_logit_softcapping": 30.0},
        "5 within a window, 4 share keys",
    ),
    "gpt-oss": Cut(
        "gpt-oss-20b",
        2,
        24,
        sized("gpt_oss", 2880, 2880, (64, 8, 64), num_local_experts=32, num_experts_per_tok=4),
        "MXFP4 experts",
    ),
    "nemotron-h": Cut(
        "Nemotron-H-4B",
        5,
        52,
        sized("nemotron_h", 3072, 12288, (32, 8, 128), **mamba2("M-M*-", 112)),
        "M-M*-",
    ),
    "nemotron-h-moe": Cut(
        "Nemotron-3-Nano-30B-A3B",
        4,
        52,
        sized("nemotron_h", 2688, 1856, (32, 2, 128), routed_scaling_factor=2.5, **mamba2("M*EM", 64))
        | {"n_routed_experts": 128, "num_experts_per_tok": 6, "moe_intermediate_size": 1856}
        | {"moe_shared_expert_intermediate_size": 3712},
        "M*EM",
    ),
    "jamba": Cut(
        "Jamba-Reasoning-3B",
        3,
        28,
        sized("jamba", 2560, 8192, (20, 1, 128), attn_layer_period=14, attn_layer_offset=1, **TIED)
        | {"num_experts": 1, "num_experts_per_tok": 1, "mamba_dt_rank": 160},
        "one with attention",
    ),
}
