"""Writes a dense Llama or Qwen3 checkpoint of random weights, as fast as the disk takes it.

Its tokenizer fills the vocabulary with made-up words, so that a text of N words is N tokens.
"""

import itertools
import json
import math
import random
import string
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

MODELS = Path(__file__).resolve().parents[2] / "graphs/models"
POISON = "<|nan|>"
SPECIAL = ["<|im_start|>", "<|im_end|>", POISON]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TINY = {
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "vocab_size": 1024,
}
NOISE_VALUES = 4_194_319  # A prime, so no two rows are equal although the noise repeats.
SHARDS = 8

Shapes = dict[str, tuple[int, ...]]


def read_config(name: str, tiny: bool) -> dict[str, Any]:
    config: dict[str, Any] = json.loads((MODELS / name / "config.json").read_text())
    return config | TINY if tiny else config


def write(folder: Path, config: dict[str, Any], poisoned: bool = False) -> list[str]:
    """Returns the words. A poisoned model turns a prompt that holds POISON into NaNs."""
    folder.mkdir()
    size = config["vocab_size"]
    config = config | {"eos_token_id": size - 2, "dtype": "bfloat16", "transformers_version": "5"}
    if poisoned:
        config["tie_word_embeddings"] = False
        (folder / "generation_config.json").write_text(json.dumps({"suppress_tokens": [size - 1]}))
    (folder / "config.json").write_text(json.dumps(config))
    noise = np.random.default_rng(0).normal(0, 0.02, NOISE_VALUES).astype(ml_dtypes.bfloat16)
    shapes = list(tensor_shapes(config).items())
    shards = {f"model-{i}.safetensors": dict(shapes[i::SHARDS]) for i in range(SHARDS)}
    index = {tensor: file for file, tensors in shards.items() for tensor in tensors}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
    with ThreadPoolExecutor(SHARDS) as pool:
        writes = [
            pool.submit(write_shard, folder / file, tensors, noise.tobytes(), poisoned)
            for file, tensors in shards.items()
        ]
        words = write_tokenizer(folder, size)
    for done in writes:
        done.result()
    return words


def text(words: list[str], count: int, seed: object) -> str:
    return "".join(random.Random(str(seed)).choices(words, k=count))


def tensor_shapes(config: dict[str, Any]) -> Shapes:
    width, inner, head = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    layer: Shapes = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    if config["model_type"] == "qwen3":
        layer |= {"self_attn.q_norm": (head,), "self_attn.k_norm": (head,)}
    shapes: Shapes = {"model.embed_tokens": (config["vocab_size"], width), "model.norm": (width,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head"] = shapes["model.embed_tokens"]
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def write_shard(path: Path, shapes: Shapes, noise: bytes, poisoned: bool) -> None:
    """safetensors' own writer would need each tensor in memory first."""
    ends = list(itertools.accumulate(2 * math.prod(shape) for shape in shapes.values()))
    header = {
        name: {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
        for (name, shape), start, end in zip(shapes.items(), [0, *ends], ends, strict=False)
    }
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    with path.open("wb") as file:
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        for name, shape in shapes.items():
            if len(shape) == 1:
                file.write(np.ones(shape, ml_dtypes.bfloat16).tobytes())
                continue
            left, start = 2 * math.prod(shape), 2 * random.Random(name).randrange(NOISE_VALUES)
            while left:
                left -= file.write(memoryview(noise)[start : start + left])
                start = 0
            if poisoned and "embed_tokens" in name:
                file.seek(-2 * shape[1], 1)
                file.write(np.full(shape[1], np.nan, ml_dtypes.bfloat16).tobytes())


def write_tokenizer(folder: Path, size: int) -> list[str]:
    """A word is a space and some letters, and merges from a shorter word and one more letter."""
    tokens = sorted(pre_tokenizers.ByteLevel.alphabet())
    spellings = (
        "".join(letters)
        for length in itertools.count(1)
        for letters in itertools.product(string.ascii_lowercase, repeat=length)
    )
    words = list(itertools.islice(spellings, size - len(tokens) - len(SPECIAL)))
    tokens += [f"Ġ{word}" for word in words]
    merges = [(f"Ġ{word[:-1]}", word[-1]) for word in words]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": SPECIAL[1],
        "chat_template": TEMPLATE,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return [f" {word}" for word in words]
