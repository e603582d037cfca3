"""Tiny checkpoints with a byte-level tokenizer. The tests use the GPU if there is one."""

import io
import json
import signal
import sys
from itertools import pairwise

import mpk
import numpy as np
import pytest
from mpk import _cli
from safetensors.numpy import load_file, save_file
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

WIDTH, VOCABULARY, TURN, END = 128, 258, 256, 257
TEMPLATE = (
    "{% for m in messages %}{{ m.content }}{{ '<end>' if m.role == 'assistant' else '<turn>' }}"
    "{% endfor %}"
)

# A shell's background job ignores SIGINT, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--sweep", action="store_true", help="see test_torch_models.py")


def edit_json(path, **changes):
    old = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(old | changes))


def write_tokenizer(folder, words=(), specials=(), template=TEMPLATE):
    """A byte's id is its value. The words follow TURN and END, and the specials are among them."""
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in shown]
    letters = {chr(b): b for b in shown} | {chr(256 + i): b for i, b in enumerate(hidden)}
    tokenizer = Tokenizer(models.BPE(letters, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<turn>", "<end>"])
    tokenizer.add_tokens([AddedToken(word, special=word in specials) for word in words])
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def write_model(folder, chains=(), vocabulary=VOCABULARY):
    """Each token of a chain is followed by the next. Without chains the model is random."""
    random = np.random.default_rng(0)

    def matrix(rows, spread=WIDTH**-0.5):
        return random.normal(0, spread, (rows, WIDTH))

    embedding = matrix(vocabulary, 1)
    tensors = {"model.embed_tokens": embedding, "model.norm": np.ones(WIDTH)}
    tensors["lm_head"] = matrix(vocabulary) * (not chains)
    for chain in chains:
        for token, successor in pairwise(chain):
            tensors["lm_head"][successor] += embedding[token]
    for name in ("input_layernorm", "post_attention_layernorm"):
        tensors[f"model.layers.0.{name}"] = np.ones(WIDTH)
    for name in [f"self_attn.{n}" for n in "qkvo"] + ["mlp.gate", "mlp.up", "mlp.down"]:
        tensors[f"model.layers.0.{name}_proj"] = matrix(WIDTH) * (0 if chains else 2)
    weights = {f"{name}.weight": value.astype(np.float32) for name, value in tensors.items()}
    save_file(weights, folder / "model.safetensors")
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "vocab_size": vocabulary,
        "max_position_embeddings": 1 << 17,
        "eos_token_id": END if chains else None,
    }
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(folder)
    return folder


def write_drafter(folder, model):
    """A DSpark drafter that knows the chains of a model from `write_model`."""
    folder.mkdir(parents=True)
    known = load_file(model / "model.safetensors")
    tensors = {k.removeprefix("model."): v for k, v in known.items() if "layers" in k}
    tensors["markov_head.markov_w1.weight"] = known["model.embed_tokens.weight"]
    tensors["markov_head.markov_w2.weight"] = known["lm_head.weight"]
    shapes = {"fc": (WIDTH, WIDTH), "hidden_norm": WIDTH, "norm": WIDTH}
    shapes |= {f"layers.0.self_attn.{name}_norm": 64 for name in "qk"}
    tensors |= {f"{name}.weight": np.zeros(shape, np.float32) for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    config = json.loads((model / "config.json").read_text())
    config |= {"architectures": ["Qwen3DSparkModel"], "head_dim": 64, "target_layer_ids": [-1]}
    edit_json(folder / "config.json", **config, block_size=7, mask_token_id=0, markov_rank=WIDTH)
    return folder


def speaker(folder, words, specials=(), template=TEMPLATE):
    """A model that answers every turn with these tokens, which must all differ."""
    added = [word for word in words if len(word) > 1]
    added += [word for word in specials if word not in added]
    ids = [VOCABULARY + added.index(word) if word in added else ord(word) for word in words]
    write_model(folder, [[TURN, *ids, END]], VOCABULARY + len(added))
    write_tokenizer(folder, added, specials, template)
    return mpk.LLM(folder, batch=2, context=2048)


def finished(llm, prompt, **settings):
    reply = llm.stream(prompt, **settings)
    assert "".join(reply) == reply.text
    return reply


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments, typed=""):
        monkeypatch.setattr(sys, "argv", ["mpk", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        return _cli.main(), *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def parrot(tmp_path_factory):
    """It answers every turn in the same way, and continues "a" for ever."""
    chains = [[TURN, *"中文😀!".encode(), END], b"abca"]
    return write_model(tmp_path_factory.mktemp("parrot"), chains)


@pytest.fixture(scope="session")
def babbler(tmp_path_factory):
    """What it says depends on all that came before."""
    return write_model(tmp_path_factory.mktemp("babbler"))
