"""Small models of the families that have features of their own, and ways to drop each feature."""

from typing import NamedTuple

import torch
import transformers
from quantisers import save

SLIDING, FULL = "sliding_attention", "full_attention"


def longrope(pairs, kind="longrope"):
    factors = {"short_factor": [1 + i / 9 for i in range(pairs)]}
    return {"rope_type": kind, "long_factor": [1.0 + 3 * i for i in range(pairs)]} | factors


GEMMA3 = {"head_dim": 64, "sliding_window": 24, "sliding_window_pattern": 2}
GEMMA3 |= {"query_pre_attn_scalar": 24, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
TOWER |= {"num_attention_heads": 1, "image_size": 32}
GEMMA4 = {"head_dim": 64, "global_head_dim": 128, "sliding_window": 24, "pad_token_id": 0}
GEMMA4 |= {"layer_types": [SLIDING, SLIDING, FULL], "final_logit_softcapping": 3.0}
GEMMA4_WIDE = GEMMA4 | {"head_dim": 256, "global_head_dim": 512, "attention_k_eq_v": True}
GEMMA4_WIDE |= {"num_global_key_value_heads": 1}
GEMMA4_SHARED = {"num_hidden_layers": 6, "layer_types": [SLIDING, SLIDING, FULL] * 2}
GEMMA4_SHARED |= {"num_kv_shared_layers": 3, "use_double_wide_mlp": True}
GEMMA4_INPUTS = {"vocab_size_per_layer_input": 1003, "hidden_size_per_layer_input": 32}
GEMMA4_EXPERTS = {"enable_moe_block": True, "num_experts": 8, "top_k_experts": 3}
GEMMA4_EXPERTS |= {"moe_intermediate_size": 88, "hidden_size_per_layer_input": 0}
GPT_OSS = {"num_local_experts": 8, "num_experts_per_tok": 3, "sliding_window": 24}
GPT_OSS |= {"hidden_size": 320, "intermediate_size": 160, "max_position_embeddings": 131072}
GRANITE = {"embedding_multiplier": 12.0, "residual_multiplier": 0.22, "logits_scaling": 8.0}
GRANITE |= {"attention_multiplier": 0.3, "tie_word_embeddings": True, "rms_norm_eps": 0.1}
QWEN3_5 = {"head_dim": 64, "layer_types": ["linear_attention", FULL, "linear_attention"]}
QWEN3_5 |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
QWEN3_5 |= {"linear_key_head_dim": 32, "linear_value_head_dim": 48}
QWEN3_5_EXPERTS = QWEN3_5 | {"num_experts": 8, "num_experts_per_tok": 3}
QWEN3_5_EXPERTS |= {"moe_intermediate_size": 64, "shared_expert_intermediate_size": 96}
QWEN_TOWER = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 1}

# A config with a "text_config" gets the sizes there.
SPECIAL_FAMILIES = {
    "gemma3_text": [GEMMA3 | {"final_logit_softcapping": 3.0}],
    "gemma3": [{"text_config": GEMMA3 | {"attention_bias": True}, "vision_config": TOWER}],
    "gemma4_text": [GEMMA4 | GEMMA4_SHARED | GEMMA4_INPUTS],
    "gemma4": [{"text_config": GEMMA4 | GEMMA4_EXPERTS | {"attention_bias": True}}],
    "gemma4_unified_text": [GEMMA4 | GEMMA4_SHARED | {"attention_k_eq_v": True}],
    "gemma4_unified": [{"text_config": GEMMA4_WIDE}],
    "gpt_oss": [GPT_OSS | {"swiglu_limit": 1.0, "swiglu_alpha": 4.0}],
    "granite": [GRANITE, {"attention_bias": True, "mlp_bias": True, "attention_multiplier": 0.1}],
    "phi3": [
        # Every sequence is longer than the original context here, and none in the next.
        {"original_max_position_embeddings": 4, "rope_scaling": longrope(24)}
        | {"partial_rotary_factor": 0.75},
        {"original_max_position_embeddings": 9000, "rope_scaling": longrope(32, "su")}
        | {"sliding_window": 24},
    ],
    "qwen3_5_text": [QWEN3_5 | {"attention_bias": True, "tie_word_embeddings": True}],
    "qwen3_5": [{"text_config": QWEN3_5, "vision_config": QWEN_TOWER}],
    "qwen3_5_moe_text": [QWEN3_5_EXPERTS],
    "qwen3_5_moe": [{"text_config": QWEN3_5_EXPERTS, "vision_config": QWEN_TOWER}],
}

SIZES = ["hidden_size", "num_attention_heads", "num_key_value_heads", "head_dim"]
DELTA_SIZES = {"linear_num_key_heads": 16, "linear_key_head_dim": 128, "linear_value_head_dim": 128}
# Those of published models, to go with the first config of the type.
SPECIAL_SHAPES = [
    (model_type, dict(zip(SIZES, sizes, strict=True)) | more)
    for model_type, sizes, more in [
        ("gemma3_text", (1152, 4, 1, 256), {}),
        ("gemma3_text", (5376, 32, 16, 128), {}),
        ("gemma4_text", (1536, 8, 1, 256), {"global_head_dim": 512}),
        ("gemma4", (2816, 16, 8, 256), GEMMA4_WIDE | {"num_global_key_value_heads": 2}),
        ("gemma4_unified", (3840, 16, 8, 256), {}),
        ("gpt_oss", (2880, 64, 8, 64), {}),
        ("granite", (2048, 32, 8, 64), {}),
        ("phi3", (3072, 24, 8, 128), {"rope_scaling": longrope(48)}),
        ("phi3", (3072, 32, 32, 96), {"rope_scaling": longrope(48), "partial_rotary_factor": 1.0}),
        ("qwen3_5_text", (1024, 8, 2, 256), DELTA_SIZES | {"linear_num_value_heads": 16}),
        ("qwen3_5", (5120, 24, 4, 256), DELTA_SIZES | {"linear_num_value_heads": 48}),
        ("qwen3_5_moe", (2048, 16, 2, 256), DELTA_SIZES | {"linear_num_value_heads": 32}),
    ]
]


class Drop(NamedTuple):
    """What mpk is made to get wrong in the first config of a type."""

    model_type: str
    feature: str
    dims: dict | None = None  # That replace those of the family.
    text: tuple[str, str] | None = None  # A part of the family file, and what replaces it.
    tensors: tuple[str, float] | None = None  # A pattern of names, and the value that they get.


DROPS = [
    Drop("gemma3_text", "1+w", {"plus_one": 0}),
    Drop("gemma3_text", "embedding scale", {"embedding_scale": 1}),
    Drop("gemma3_text", "score scale", {"score_scale": None}),
    Drop("gemma3_text", "local theta", {"theta": 1e6}),
    Drop("gemma3_text", "linear RoPE", {"rope_scaling": None}),
    Drop("gemma3_text", "GELU", {"uses_gelu": False}),
    Drop("gemma3_text", "window", {"window": None}),
    Drop("gemma3_text", "soft cap", {"caps_logits": False}),
    Drop("gemma4_text", "last lender", {"lender": "0 if slides else 2"}),
    Drop("gemma4_text", "embeddings of each layer", tensors=("tokens_per_layer", 0)),
    Drop("gemma4_text", "projections of each layer", tensors=("per_layer_model_projection", 0)),
    Drop("gemma4", "expert scales", tensors=("per_expert_scale", 1)),
    Drop("gemma4", "router scale", {"router_scale": 1}),
    Drop("gemma4", "v norm", text=('"if": "has_v", "output": "v"', '"if": "has_v", "output": "_"')),
    Drop("gemma4_unified", "layer scalar", tensors=("layer_scalar", 1)),
    Drop("gemma4_unified", "score scale", {"score_scale": None}),
    Drop("gemma4_unified", "soft cap", {"caps_logits": False}),
    Drop("gemma4_unified", "proportional RoPE", {"rope_scaling": None, "partial_rope": True}),
    Drop("gpt_oss", "sinks", tensors=("sinks", -100)),
    Drop("gpt_oss", "router bias", tensors=("router.bias", 0)),
    Drop("gpt_oss", "gate and up biases", tensors=("gate_up_proj_bias", 0)),
    Drop("gpt_oss", "down biases", tensors=("down_proj_bias", 0)),
    Drop("gpt_oss", "clamps", {"swiglu_limit": 100}),
    Drop("gpt_oss", "alpha", {"swiglu_alpha": 1}),
    Drop("gpt_oss", "interleaving", text=(', "rows": [1, 1]', "")),
    Drop("granite", "embedding multiplier", {"embedding_scale": 1 / 0.22}),
    Drop("granite", "residual multiplier", {"embedding_scale": 12, "eps": 0.1}),
    Drop("granite", "attention multiplier", {"score_scale": None}),
    Drop("granite", "logit scaling", {"logit_scale": 1}),
    Drop("phi3", "long factors", {"rope_scaling": "rope_scaling(rope, 16384, 4, 1)"}),
    Drop("phi3", "partial RoPE", {"rotary_size": None, "rope_scaling": None}),
    Drop("qwen3_5_text", "1+w", {"plus_one": 0}),
    Drop(
        "qwen3_5_text",
        "attention's gate",
        text=(
            '{"block": "attention", "if": "attends"}',
            '{"op": "scale", "input": "n", "factor": 1e-9, "output": "n", "if": "attends"},'
            '{"block": "attention", "if": "attends"}',
        ),
    ),
    Drop("qwen3_5_text", "partial RoPE", {"rotary_size": None}),
    Drop("qwen3_5_text", "gates' and queries' biases", tensors=("q_proj.bias", 0)),
    Drop("qwen3_5_text", "decay", tensors=("A_log", -30)),
    Drop("qwen3_5_text", "decay's bias", tensors=("dt_bias", 0)),
    Drop("qwen3_5_text", "strengths", tensors=("in_proj_b", 0)),
    Drop("qwen3_5_moe_text", "shared expert's gate", tensors=("shared_expert_gate", 0)),
]


def special_config(model_type, own, sizes):
    """`own` wins over `sizes`."""
    if "text_config" in own:
        own, sizes = own | {"text_config": sizes | own["text_config"]}, {}
    return transformers.AutoConfig.for_model(model_type, **sizes | own)


def write_mxfp4_experts(model, folder):
    """Saves gpt-oss as it ships, and gives `model` the values that transformers decodes."""
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    tensors = model.state_dict()
    for name in [name for name in tensors if name.endswith("_proj")]:
        weight = tensors.pop(name)
        experts, columns, rows = weight.shape
        blocks = torch.randint(256, (experts, rows, columns // 32, 16), dtype=torch.uint8)
        scales = torch.randint(120, 123, (experts, rows, columns // 32), dtype=torch.uint8)
        if "down" in name:
            blocks[:, :experts] = 0
        tensors |= {name + "_blocks": blocks, name + "_scales": scales}
        weight.copy_(convert_moe_packed_tensors(blocks, scales))
    save(model, folder, tensors, {"quant_method": "mxfp4"})
