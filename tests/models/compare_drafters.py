"""Compares each drafter's logits with those of its published implementation."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest.mock import MagicMock

import torch
import transformers
from safetensors.torch import load_file, save_file

# speculators needs these only to train and to log.
for unused in ("datasets", "hs_connectors", "loguru"):
    sys.modules.setdefault(unused, MagicMock())
ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tools/bench"))
import dflash.model  # noqa: E402
from random_model import write_random  # noqa: E402
from special import QWEN3_5, QWEN3_5_EXPERTS  # noqa: E402
from speculators import SpeculatorModel, SpeculatorModelConfig  # noqa: E402
from speculators.models.mtp.model_definitions import mtp_model_classes  # noqa: E402

VOCABULARY, HIDDEN, LAYERS, MASK = 1003, 256, 6, 1001
SIZES = {"hidden_size": HIDDEN, "vocab_size": VOCABULARY, "intermediate_size": 384}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64}
SIZES |= dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"])
SLIDING = {"use_sliding_window": True, "layer_types": ["sliding_attention", "full_attention"]}


def layer_config(model_type, layers, **more):
    return transformers.AutoConfig.for_model(model_type, **SIZES, num_hidden_layers=layers, **more)


def set_type(model, dtype):
    for weight in model.parameters():  # model.to would round RoPE's frequencies too.
        weight.data = weight.data.to(dtype)


def randomise(model):
    torch.manual_seed(1)
    for name, weight in model.named_parameters():
        if weight.dim() >= 2:
            weight.normal_(0, 1 if "w1" in name else weight.shape[-1] ** -0.5)
        else:
            weight.normal_(1 if "norm" in name else 0, 0.3)
    set_type(model, torch.bfloat16)


class Drafter:
    """`logits(target, tokens, drafts)` scores the drafts of a round whose anchor ends `tokens`."""

    def ids(self, columns):
        """The target's ids for columns of the logits."""
        offsets = getattr(self.model, "d2t", None)
        return columns if offsets is None else columns + offsets[columns]

    def tensors(self):
        return {name: tensor.clone() for name, tensor in self.model.state_dict().items()}


class ZLab(Drafter):
    def __init__(self, block, **more):
        own = {"mask_token_id": MASK, "target_layer_ids": [0, 2, 3]}
        more |= {"architectures": ["DFlashDraftModel"], "num_target_layers": LAYERS}
        config = layer_config("qwen3", 2, block_size=block, dflash_config=own, **more)
        self.config = config.to_dict()
        self.model = dflash.model.DFlashDraftModel(config).eval()
        randomise(self.model)

    def logits(self, target, tokens, _drafts):
        model = self.model
        states = target(tokens[:, :-1], output_hidden_states=True).hidden_states
        block = torch.tensor([[tokens[0, -1]] + [MASK] * (model.block_size - 1)])
        hidden = model(
            position_ids=torch.arange(tokens.shape[1] - 1 + model.block_size)[None],
            noise_embedding=target.get_input_embeddings()(block),
            target_hidden=dflash.model.extract_context_feature(states, model.target_layer_ids),
        )
        return model.compute_logits(hidden[0, 1:], target.lm_head)


class Speculator(Drafter):
    def __init__(self, target, kind, layers, vocabulary=VOCABULARY, **own):
        layers._attn_implementation = "eager"
        proposal = {"proposal_type": "greedy", "speculative_tokens": 4}
        method = {"algorithm": kind, "default_proposal_method": "greedy"}
        verifier = {"name_or_path": None, "architectures": []}
        own |= {
            "speculators_config": method | {"proposal_methods": [proposal], "verifier": verifier}
        }
        own |= {"speculators_model_type": kind, "draft_vocab_size": vocabulary}
        config = SpeculatorModelConfig.registry[kind](transformer_layer_config=layers, **own)
        self.config = config.to_dict()
        self.model = model = SpeculatorModel.registry[kind](config).eval()
        randomise(model)
        if not own.get("embed_requires_grad"):
            model.embed_tokens.weight.copy_(target.get_input_embeddings().weight)
        if vocabulary == VOCABULARY:
            model.lm_head.weight.copy_(target.lm_head.weight)
        else:
            kept = torch.randperm(VOCABULARY)[:vocabulary].sort().values
            model.d2t.copy_(kept - torch.arange(vocabulary))
            model.t2d[kept] = True

    def run(self, target, tokens, **arguments):
        """Its training pass, and the logits of each call of its head."""
        states = target(tokens, output_hidden_states=True).hidden_states
        taps = torch.cat([states[i] for i in self.model.target_layer_ids], -1)
        logits = []
        with self.model.lm_head.register_forward_hook(lambda *call: logits.append(call[2][0])):
            self.forward(taps, states[-1], torch.zeros_like(tokens), **arguments)
        return logits


class Block(Speculator):
    def __init__(self, target, kind, layers=None, **own):
        own |= {"mask_token_id": MASK, "aux_hidden_state_layer_ids": [1, 3, 4]}
        super().__init__(target, kind, layers or layer_config("qwen3", 2), **own)

    def forward(self, taps, last, documents, ids, anchors):
        self.model._backbone_forward(taps, ids, anchors, last, documents, max_anchors=1)

    def logits(self, target, tokens, drafts):
        model, anchor = self.model, tokens.shape[1] - 1
        ids = torch.cat([tokens, tokens.new_zeros(1, model.block_size)], 1)
        anchors = torch.arange(ids.shape[1])[None] == anchor
        logits = self.run(target, ids, ids=ids, anchors=anchors)[0]
        logits = logits if model.config.sample_from_anchor else logits[1:]
        if head := getattr(model, "markov_head", None):
            before = torch.cat([tokens[0, -1:], drafts[:-1]])
            logits = logits + head.block_bias(prev_token_ids=before, hidden_states=None)
        return logits


class Eagle(Speculator):
    def __init__(self, target, model_type, **own):
        own |= {"eagle_aux_hidden_state_layer_ids": [1, 3, 4]}
        super().__init__(target, "eagle3", layer_config(model_type, 1), **own)

    def forward(self, taps, _last, documents, ids, steps):
        self.model(taps, ids, documents, ttt_steps=steps)

    def logits(self, target, tokens, drafts):
        ids = torch.cat([tokens[0], drafts])[None]
        steps = self.run(target, ids[:, :-1], ids=ids[:, 1:], steps=len(drafts))
        return torch.stack([step[tokens.shape[1] - 2] for step in steps])


class Mtp(Drafter):
    """Its later drafts attend to the earlier ones, as in serving. Training differs there."""

    def __init__(self, target, folder):
        config = target.config
        self.model = mtp_model_classes[config.model_type].first_layer_class(config).eval()
        randomise(self.model)
        names = {"hidden_layernorm": "pre_fc_norm_hidden", "input_proj": "fc"}
        names |= {"token_layernorm": "pre_fc_norm_embedding", "final_layernorm": "norm"}
        tensors = load_file(folder / "model.safetensors")
        for name, tensor in self.tensors().items():
            module, rest = name.split(".", 1)
            tensors[f"mtp.{names.get(module, f'layers.0.{module}')}.{rest}"] = tensor
        save_file(tensors, folder / "model.safetensors")

    def logits(self, target, tokens, drafts):
        ids = torch.cat([tokens[0, 1:], drafts])[None]
        hidden = target.model(tokens[:, :-1]).last_hidden_state
        for _ in drafts:
            length = hidden.shape[1]
            result = self.model(
                hidden,
                target.get_input_embeddings()(ids[:, :length]),
                attention_mask=torch.full((length, length), -torch.inf).triu(1).to(hidden),
                position_embeddings=target.model.rotary_emb(
                    hidden, torch.arange(length).expand(3, 1, -1)
                ),
            )
            hidden = torch.cat([hidden, result[:, -1:]], 1)
        return target.lm_head(hidden[0, -len(drafts) :])


class Case(NamedTuple):
    name: str
    drafter: Drafter
    config: dict | None = None  # That mpk reads in place of the drafter's own.
    rename: tuple[str, str] = ("", "")
    must_pass: bool = True


def cases(target):
    zlab, dspark = ZLab(16), Block(target, "dspark", block_size=7, markov_rank=64)
    eagle = Eagle(target, "llama", vocabulary=300)
    qwen_eagle = Eagle(target, "qwen3")
    yield Case("DFlash", zlab)
    yield Case("DFlash, sliding", ZLab(8, **SLIDING, sliding_window=24, attention_bias=True))
    yield Case("DFlash, both ways", ZLab(8, **SLIDING, sliding_window=5, is_causal=False))
    sliding = layer_config("qwen3", 2, **SLIDING, sliding_window=2048)
    yield Case("speculators' DFlash", Block(target, "dflash", sliding, vocabulary=300))
    yield Case("speculators' DSpark", dspark)
    reduced = {"vocabulary": 300, "markov_rank": 32, "sample_from_anchor": False}
    yield Case("speculators' DSpark, reduced", Block(target, "dspark", **reduced))
    yield Case("speculators' EAGLE-3", eagle)
    options = ["norm_before_residual", "norm_before_fc", "norm_output", "embed_requires_grad"]
    yield Case("speculators' EAGLE-3.1", Eagle(target, "qwen3", **dict.fromkeys(options, True)))

    # The same drafters, as those lay them out whose code is in no package.
    def flat(drafter, architecture, **own):
        return drafter.config["transformer_layer_config"] | {"architectures": [architecture]} | own

    ids = {"target_layer_ids": [0, 2, 3], "num_target_layers": LAYERS}
    own = ids | {"block_size": 7, "mask_token_id": MASK, "markov_rank": 64}
    yield Case("DeepSpec's DSpark", dspark, flat(dspark, "Qwen3DSparkModel", **own))
    config = flat(qwen_eagle, "Qwen3Eagle3Model", **ids, ttt_length=7)
    yield Case("DeepSpec's EAGLE-3", qwen_eagle, config)
    own = {"draft_vocab_size": 300, "eagle_config": {"eagle_aux_hidden_state_layer_ids": [0, 2, 3]}}
    config = flat(eagle, "LlamaForCausalLMEagle3", **own)
    yield Case("SpecForge's EAGLE-3", eagle, config, ("layers.0.", "midlayer."))

    for name, drafter, key, value in [
        ("DFlash", zlab, "dflash_config", {"mask_token_id": MASK, "target_layer_ids": [0, 2, 4]}),
        ("DSpark", dspark, "aux_hidden_state_layer_ids", [1, 3, 5]),
        ("EAGLE-3", eagle, "eagle_aux_hidden_state_layer_ids", [1, 3, 5]),
    ]:
        config = drafter.config | {key: value}
        yield Case(f"{name}, a tap one layer off", drafter, config, must_pass=False)


def written_cases(work):
    """Each case with its target, once their folders are ready."""
    target = write_random(work / "target", layer_config("qwen3", LAYERS)).cpu()
    (work / "drafter").mkdir()
    for case in cases(target):
        config = case.config or case.drafter.config
        (work / "drafter/config.json").write_text(json.dumps(config))
        tensors = {k.replace(*case.rename): v for k, v in case.drafter.tensors().items()}
        save_file(tensors, work / "drafter/model.safetensors")
        yield case, target
    all_experts = QWEN3_5_EXPERTS | {"num_experts": 3}  # So that none wins by a near tie.
    for model_type, own in {"qwen3_5_text": QWEN3_5, "qwen3_5_moe_text": all_experts}.items():
        config = transformers.AutoConfig.for_model(model_type, **SIZES | own, num_hidden_layers=3)
        target = write_random(work / "target", config).cpu()
        yield Case(f"MTP of {model_type}", Mtp(target, work / "target")), target


def error_of(case, target, work, command, length):
    """Of the last round's logits, as a share of bfloat16's."""
    prompt = torch.randint(VOCABULARY, (length,), generator=torch.manual_seed(length)).tolist()
    flags = ["--tokens", ",".join(map(str, prompt)), "--max-new", "4"]
    flags += [] if isinstance(case.drafter, Mtp) else ["--draft", work / "drafter"]
    flags += ["--save-logits", work / "logits.safetensors", "--json"]
    done = subprocess.run([*command, work / "target", *flags], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{case.name}: {done.stderr}")
    reply = json.loads(done.stdout)
    assert reply["accepted"] == 0, "the last round must start from the last token but one"
    logits = load_file(work / "logits.safetensors")["draft_logits"]
    tokens = torch.tensor([prompt + reply["tokens"][:-1]])

    def score(dtype):
        set_type(target, dtype)
        set_type(case.drafter.model, dtype)
        return case.drafter.logits(target, tokens, case.drafter.ids(logits.argmax(1))).float()

    exact, rough = score(torch.float32), score(torch.bfloat16)
    assert logits.shape == exact.shape
    return float((logits - exact).norm() / (rough - exact).norm())


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--lengths", type=int, nargs="+", default=[2, 126], help="of the prompts")
    args, flags = parser.parse_known_args()
    torch.compiler.set_stance("force_eager")
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        for case, target in written_cases(work):
            command = [args.build / "bin/mpk-generate", *flags]
            errors = [error_of(case, target, work, command, length) for length in args.lengths]
            right = all((error <= 2) == case.must_pass for error in errors)
            shown = ", ".join(f"{error:.2f}" for error in errors)
            print(f"{'ok' if right else 'FAILED':6} {case.name}: {shown} of bfloat16's error")
            failures += not right
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
