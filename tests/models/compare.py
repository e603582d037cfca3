"""Compares mpk-generate's greedy tokens and logits with transformers."""

import argparse
import copy
import itertools
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch
import transformers
from huggingface_hub import snapshot_download
from quantisers import QUANTISERS, compressed_tensors
from safetensors.torch import load_file, save_file
from special import (
    DROPS,
    GPT_OSS,
    SPECIAL_FAMILIES,
    SPECIAL_SHAPES,
    special_config,
    write_mxfp4_experts,
)

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tools/bench"))
from accuracy import DEVICE, judge  # noqa: E402
from random_model import write_random  # noqa: E402

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = [
    "What is the capital of France?",
    "Write a Python function that reverses a string.",
    "Explain in a few sentences why the sky is blue, and why sunsets are red.",
]
# hidden, heads, key heads, head size
SHAPES = [(576, 9, 3, 64), (896, 14, 2, 64), (1024, 16, 8, 128), (5120, 40, 8, 128)]
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0}
ORIGINAL = {"original_max_position_embeddings": 4096}
WINDOW = {"sliding_window": 24}
QWEN_WINDOW = WINDOW | {"use_sliding_window": True, "max_window_layers": 1}
QWEN_EXPERTS = {"moe_intermediate_size": 128, "num_experts": 16, "num_experts_per_tok": 4}
# For each model type in graphs/families/, configs that between them turn on all that it has.
FAMILIES = {
    "llama": [
        {"rope_scaling": LLAMA3 | ORIGINAL, "tie_word_embeddings": True},
        {"attention_bias": True, "mlp_bias": True},
    ],
    "mistral": [{"sliding_window": 300}, WINDOW],
    "ministral": [
        WINDOW | {"head_dim": 64, "layer_types": ["sliding_attention"] + ["full_attention"] * 2}
    ],
    "mixtral": [{}, WINDOW],
    "olmo2": [{}, {"attention_bias": True}],
    "qwen2": [{"rope_scaling": YARN | ORIGINAL}, QWEN_WINDOW],
    "qwen3": [{}, QWEN_WINDOW | {"attention_bias": True}],
    "qwen3_moe": [
        QWEN_EXPERTS | {"norm_topk_prob": True, "mlp_only_layers": [1]},
        QWEN_EXPERTS | QWEN_WINDOW | {"decoder_sparse_step": 2},
    ],
    "smollm3": [
        {"no_rope_layer_interval": 2},
        WINDOW | {"use_sliding_window": True, "no_rope_layers": [0, 1, 0], "mlp_bias": True},
    ],
}
SMALL = {"hidden_size": 256, "num_attention_heads": 4, "num_key_value_heads": 2}
SMALL |= {"intermediate_size": 384, "num_hidden_layers": 3, "vocab_size": 1003}
COMMON = SMALL | {"max_position_embeddings": 16384}
COMMON |= dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"])


class Case(NamedTuple):
    name: str
    folder: Path  # That transformers reads.
    prompts: list
    new_tokens: int
    broken: Path | None = None  # That mpk reads instead, and that must fail.
    other_form: Path | None = None  # The same, but it must pass.
    family: Path | None = None  # A family file for mpk.


def random_prompts(lengths, vocabulary):
    generator = torch.Generator().manual_seed(0)
    return [torch.randint(vocabulary, (n,), generator=generator).tolist() for n in lengths]


def altered_copy(folder, name, change_config, keeps=lambda _: True, rename=str, fill=None):
    altered = folder.with_name(name)
    altered.mkdir()
    config = json.loads((folder / "config.json").read_text())
    (altered / "config.json").write_text(json.dumps(config | change_config))
    shards = [load_file(shard) for shard in folder.glob("*.safetensors")]
    tensors = {rename(key): value for shard in shards for key, value in shard.items() if keeps(key)}
    if fill:
        chosen = [value.fill_(fill[1]) for key, value in tensors.items() if fill[0] in key]
        assert chosen, fill
    save_file(tensors, altered / "model.safetensors")
    return altered


def real_cases(_work, args):
    folder = Path(snapshot_download(args.model, allow_patterns=["*.json", "*.safetensors"]))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    chats = [[{"role": "user", "content": question}] for question in QUESTIONS]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)
    yield Case(args.model, folder, prompts, 32)


def shipped_model_types():
    files = sorted((ROOT / "graphs/families").glob("*.json"))
    if not files:
        sys.exit("graphs/families has no family")
    for file in files:
        types = list(json.loads(file.read_text()).get("architectures", {}).values())
        if not types or not all(map((FAMILIES | SPECIAL_FAMILIES).get, types)):
            sys.exit(f"{file} has no comparison: add each of {types} to FAMILIES in {__file__}")
        yield from ((model_type, file) for model_type in types)


def family_cases(work, args):
    """Small models of every family that ships."""
    prompts = random_prompts(args.lengths, 1003)
    for model_type, file in list(shipped_model_types()):
        if args.types and model_type not in args.types:
            continue
        for index, own in enumerate(copy.deepcopy((FAMILIES | SPECIAL_FAMILIES)[model_type])):
            folder = work / f"{model_type} {index}"
            write_random(folder, special_config(model_type, own, COMMON))
            yield Case(folder.name, folder, prompts, 8)
        for drop in DROPS:
            if drop.model_type == model_type:
                yield dropped_case(work / f"{model_type} 0", file, drop)
    if args.types:
        return

    folder = work / "llama 0"
    swapped = altered_copy(folder, "swapped", {}, rename=swap_gate_and_up)
    yield Case("gate and up swapped", folder, prompts, 8, swapped)


def dropped_case(folder, family, drop):
    name = f"{drop.model_type} without its {drop.feature}"
    prompts = random_prompts([40], 1003)
    if drop.tensors:
        return Case(name, folder, prompts, 8, altered_copy(folder, name, {}, fill=drop.tensors))
    text = family.read_text()
    assert not drop.text or drop.text[0] in text, drop
    changed = json.loads(text.replace(*drop.text) if drop.text else text)
    changed["dims"] |= drop.dims or {}
    file = folder.with_name(f"{name}.json")
    file.write_text(json.dumps(changed))
    return Case(name, folder, prompts, 8, folder, family=file)


def shape_cases(work, args):
    """The families of special.py at the widths of published models."""
    for index, (model_type, sizes) in enumerate(copy.deepcopy(SPECIAL_SHAPES)):
        if args.types and model_type not in args.types:
            continue
        own = copy.deepcopy(SPECIAL_FAMILIES[model_type][0])
        own.get("text_config", own).update(sizes)
        folder = work / f"{model_type} shape {index}"
        write_random(folder, special_config(model_type, own, COMMON))
        name = f"{model_type} {list(sizes.values())[:4]}"
        yield Case(name, folder, random_prompts(args.lengths, 1003), 8)


def swap_gate_and_up(name):
    return name.replace("gate_", "up_") if "gate_" in name else name.replace("up_", "gate_")


def adapter_cases(work, args):
    """mpk reads a LoRA adapter as PEFT saves it, and transformers the model that PEFT merges."""
    import peft

    base = work / "base"
    write_random(base, transformers.AutoConfig.for_model("llama", **SMALL))
    patterns = {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {"layers.1.mlp.down_proj": 3}}
    for name, own in {
        "LoRA": {"target_modules": "all-linear"},
        "rsLoRA with patterns": patterns | {"use_rslora": True},
    }.items():
        own = {"target_modules": ["q_proj", "v_proj", "down_proj"]} | own
        model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
        model = peft.get_peft_model(model, peft.LoraConfig(r=4, init_lora_weights=False, **own))
        adapter, merged = work / name, work / f"{name}, merged"
        model.save_pretrained(adapter)
        model.merge_and_unload().to(torch.bfloat16).save_pretrained(merged)
        yield Case(name, merged, random_prompts(args.lengths, 1003), 8, other_form=adapter)


def random_cases(work, args):
    prompts = random_prompts(args.lengths, 1003)
    for shape, family in itertools.product(SHAPES, ["llama", "mistral", "qwen2", "qwen3"]):
        keys = ["hidden_size", "num_attention_heads", "num_key_value_heads", "head_dim"]
        config = transformers.AutoConfig.for_model(
            family,
            **dict(zip(keys, shape, strict=True)),
            **FAMILIES[family][0],
            intermediate_size=1536,
            num_hidden_layers=2,
            vocab_size=1003,
            max_position_embeddings=16384,
            rope_theta=100_000.0,
        )
        folder = work / f"{family}-{shape[0]}"
        write_random(folder, config)
        yield Case(f"{family} {shape}", folder, prompts, 8)

    folder = work / "qwen3-1024"
    rope = {"rope_parameters": {"rope_type": "default", "rope_theta": 10_000.0}}
    prompts = random_prompts([33], 1003)
    yield Case("wrong theta", folder, prompts, 8, altered_copy(folder, "theta", rope))
    llama = {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}
    unnormed = altered_copy(folder, "norm", llama, lambda key: "_norm." not in key)
    yield Case("no Q/K norm", folder, prompts, 8, unnormed)


def full_cases(work, args):
    config = transformers.AutoConfig.from_pretrained(ROOT / "graphs/models/Qwen3-0.6B")
    write_random(work / "full", config)
    yield Case("Qwen3-0.6B", work / "full", random_prompts(args.lengths, config.vocab_size), 8)


def expert_cases(work, args):
    """transformers saves a tensor for each expert, and holds them fused."""
    prompts = random_prompts(args.lengths, 1003)
    for name, family, own in [
        ("qwen3_moe", "qwen3_moe", QWEN_EXPERTS | {"norm_topk_prob": True}),
        ("qwen3_moe, two layers dense", "qwen3_moe", QWEN_EXPERTS | {"mlp_only_layers": [0, 2]}),
        ("mixtral", "mixtral", {}),
    ]:
        folder, fused = work / name, work / f"{name}, fused"
        config = transformers.AutoConfig.for_model(family, **SMALL, **own)
        write_random(folder, config).save_pretrained(fused, save_original_format=False)
        yield Case(name, folder, prompts, 8)
        yield Case(fused.name, folder, prompts[:2], 8, other_form=fused)
        yield quantised_case(work, f"{name}, FP8", config, QUANTISERS["block FP8"], args.lengths)
    plain, shipped = work / "gpt-oss, decoded", work / "gpt-oss, MXFP4"
    model = write_random(plain, special_config("gpt_oss", GPT_OSS, COMMON)).cpu()
    write_mxfp4_experts(model, shipped)
    model.save_pretrained(plain)
    yield Case(shipped.name, plain, prompts, 8, other_form=shipped)


def quantised_twins(work, name, model, quantiser, prompts, new_tokens):
    plain, folder = work / f"{name}, plain", work / name
    with torch.no_grad():
        weights = quantiser(copy.deepcopy(model), folder)
    assert weights
    model.float().load_state_dict(model.state_dict() | weights)
    model.save_pretrained(plain)
    return Case(name, plain, prompts, new_tokens, other_form=folder)


def quantised_case(work, name, config, quantiser, lengths):
    model = write_random(work / f"{name}, plain", config)
    return quantised_twins(work, name, model, quantiser, random_prompts(lengths, 1003), 8)


def quantised_cases(work, args):
    config = transformers.AutoConfig.for_model("qwen3", **SMALL, head_dim=64)
    for name, quantiser in QUANTISERS.items():
        yield quantised_case(work, name, config, quantiser, args.lengths)


def real_integer_cases(work, args):
    case = next(real_cases(work, args))
    model = transformers.AutoModelForCausalLM.from_pretrained(case.folder, dtype=torch.bfloat16)
    quantiser = compressed_tensors("W4A16_ASYM", 64)
    yield quantised_twins(
        work, f"{case.folder.parts[-3]} in int4", model, quantiser, case.prompts, 16
    )


def wide_expert_cases(work, args):
    shape = ROOT / "graphs/models/Qwen3-30B-A3B"
    config = transformers.AutoConfig.from_pretrained(shape, num_hidden_layers=2)
    write_random(work / "wide", config)
    prompts = random_prompts(args.lengths, config.vocab_size)
    yield Case("Qwen3-30B-A3B with two layers", work / "wide", prompts, 8)


def generate(args, case, prompt, cc, logits):
    context = max(map(len, case.prompts)) + case.new_tokens  # So that all share their kernels.
    command = [args.build / "bin/mpk-generate", case.broken or case.other_form or case.folder]
    command += ["--json", *(["--family", case.family] if case.family else [])]
    command += ["--tokens", ",".join(map(str, prompt)), "--max-new", case.new_tokens]
    command += ["--ignore-eos", "--save-logits", logits, "--dim", f"context={context}"]
    command += ["--device", args.device, *(["--cc", cc] if cc else [])]
    seen = set()
    for _ in range(args.runs):
        result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        if result.returncode != 0:
            sys.exit(f"{case.name}: {result.stderr}")
        seen.add(logits.read_bytes())
    if len(seen) > 1:
        sys.exit(f"{case.name}: the logits differ from run to run")
    return prompt, json.loads(result.stdout)["tokens"], logits


def check(case, runs):
    model = transformers.AutoModelForCausalLM.from_pretrained(case.folder, dtype="auto")
    results = [judge(copy.deepcopy(model).to(DEVICE), *run.result()) for run in runs]
    errors, other_tokens, verdicts = zip(*results, strict=True)
    good = not any(verdicts) if case.broken else all(verdicts)
    verdict = "FAILED" if not good else "rejected, as it must be" if case.broken else "PASSED"
    print(
        f"{case.name}: error {min(errors):.2f} to {max(errors):.2f} of bfloat16's; "
        f"{sum(other_tokens)} of {len(runs) * case.new_tokens} tokens differ: {verdict}",
        flush=True,
    )
    return good


SUITES = {"families": family_cases, "real": real_cases, "random": random_cases}
SUITES |= {"full": full_cases, "experts": expert_cases, "wide-experts": wide_expert_cases}
SUITES |= {"real-int4": real_integer_cases}
SUITES |= {"quantised": quantised_cases, "adapters": adapter_cases, "shapes": shape_cases}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--model", default=REAL_MODEL, help="the real suite's hub name")
    parser.add_argument("--lengths", nargs="+", type=int, default=[1, 9, 31, 33, 1000, 8192])
    parser.add_argument("--types", nargs="+", help="the model types for families and shapes")
    parser.add_argument("--runs", type=int, default=1, help="which must all give the same bits")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--cc", nargs="+", default=[None], help="rungs to run or rehearse")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work, ThreadPoolExecutor(os.cpu_count()) as pool:
        cases = [case for suite in args.suites for case in SUITES[suite](Path(work), args)]
        runs = [[] for _ in cases]
        files = (Path(work) / f"{number}.safetensors" for number in itertools.count())
        # Every first prompt starts before any second, which then finds its kernels in the cache.
        for index in range(max(len(case.prompts) for case in cases)):
            for (case, own), cc in itertools.product(zip(cases, runs, strict=True), args.cc):
                for prompt in case.prompts[index : index + 1]:
                    own.append(pool.submit(generate, args, case, prompt, cc, next(files)))
        verdicts = [check(case, own) for case, own in zip(cases, runs, strict=True)]
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
