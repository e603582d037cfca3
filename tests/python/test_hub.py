"""Models by name, from a mock of the hub on this machine."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import huggingface_hub
import mpk
import numpy as np
import pytest
from conftest import END, TURN, WIDTH, edit_json, write_drafter, write_model, write_tokenizer
from huggingface_hub import constants
from safetensors.numpy import load_file, save_file

ANSWER = "中文😀!"


def digest(data):
    return hashlib.sha1(data).hexdigest()


class Handler(BaseHTTPRequestHandler):
    """Serves the folders ROOT/OWNER/NAME/BRANCH, and notes the files that are fetched."""

    def do_GET(self):
        parts = unquote(urlsplit(self.path).path).removeprefix("/api/models").split("/")[1:]
        owner, name, action, revision, *file = parts if parts[2:] else [*parts, "revision", "main"]
        branches = {digest(bytes(at)): at for at in self.server.root.glob(f"{owner}/{name}/*")}
        commit = next((c for c, at in branches.items() if revision in (c, at.name)), None)
        if commit is None:
            return self.answer(404, b"", {"X-Error-Code": "RevisionNotFound"})
        folder = branches[commit]
        files = {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*.*")}
        if action == "resolve":
            data = files["/".join(file)]
            self.server.fetched.add("/".join(file))
            return self.answer(200, data, {"X-Repo-Commit": commit, "ETag": digest(data)})
        tree = [
            {"type": "file", "path": path, "size": len(data), "oid": digest(data)}
            for path, data in files.items()
        ]
        info = {"id": f"{owner}/{name}", "sha": commit}
        return self.answer(200, json.dumps(tree if action == "tree" else info).encode(), {})

    def do_HEAD(self):
        self.do_GET()

    def answer(self, status, body, headers):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


@pytest.fixture
def hub(tmp_path, monkeypatch, parrot):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.root, server.fetched = tmp_path / "hub", set()
        server.model = shutil.copytree(parrot, server.root / "me/model/main")
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def reply_of(model, **arguments):
    llm = mpk.LLM(model, device="cpu", batch=1, context=128, **arguments)
    return llm.generate("Hi", max_new=20)


def write_adapter(folder, base, **config):
    """It changes no weight."""
    folder.mkdir(parents=True)
    module = "base_model.model.model.layers.0.self_attn.q_proj"
    tensors = {f"{module}.lora_A.weight": np.ones((4, WIDTH), np.float32)}
    tensors[f"{module}.lora_B.weight"] = np.zeros((WIDTH, 4), np.float32)
    save_file(tensors, folder / "adapter_model.safetensors")
    config |= {"peft_type": "LORA", "r": 4, "lora_alpha": 4, "target_modules": ["q_proj"]}
    edit_json(folder / "adapter_config.json", base_model_name_or_path=base, **config)
    return folder


def test_a_drafter_is_fetched_by_its_name(hub):
    write_drafter(hub.root / "me/drafter/main", hub.model)
    assert reply_of(hub.model, draft="me/drafter") == ANSWER
    assert hub.fetched == {"config.json", "model.safetensors"}


def test_only_the_files_that_mpk_reads_are_fetched(hub):
    needed = {path.name for path in hub.model.iterdir()}
    (hub.model / "onnx").mkdir()
    for name in ("trainer_state.json", "onnx/config.json", "consolidated.safetensors"):
        (hub.model / name).write_text("{}")
    assert reply_of("me/model") == ANSWER
    assert hub.fetched == needed


def test_an_unknown_architecture_is_refused_before_its_weights_are_fetched(hub):
    edit_json(hub.model / "config.json", model_type="other", architectures=["Other"])
    with pytest.raises(mpk.InputError, match="not supported"):
        reply_of("me/model")
    assert "model.safetensors" not in hub.fetched


def test_a_pickle_is_refused_by_name_and_not_fetched(hub):
    (hub.model / "model.safetensors").rename(hub.model / "pytorch_model.bin")
    with pytest.raises(mpk.InputError, match=r"pytorch_model\.bin is a pickle.*python -c"):
        reply_of("me/model")
    assert "pytorch_model.bin" not in hub.fetched


def test_shards_are_fetched_under_the_names_in_their_index(hub):
    (hub.model / "model.safetensors").rename(hub.model / "part.safetensors")
    names = load_file(hub.model / "part.safetensors")
    weight_map = dict.fromkeys(names, "part.safetensors")
    edit_json(hub.model / "model.safetensors.index.json", weight_map=weight_map)
    assert reply_of("me/model") == ANSWER


def test_a_cached_model_loads_offline_though_its_repository_has_more_files(hub, monkeypatch):
    needed = [path.name for path in hub.model.iterdir()]
    for name in ("trainer_state.json", "vocab.json", "special_tokens_map.json"):
        (hub.model / name).write_text("{}")
    huggingface_hub.snapshot_download("me/model", allow_patterns=needed)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert reply_of("me/model") == ANSWER
    assert hub.fetched == set(needed)


def test_offline_a_cache_without_the_models_chat_template_is_refused(hub, monkeypatch):
    (hub.model / "chat_template.jinja").write_text("a")
    huggingface_hub.snapshot_download("me/model", ignore_patterns="*.jinja")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(mpk.InputError, match=r"chat_template\.jinja"):
        reply_of("me/model")


@pytest.fixture
def branch(hub):
    """A second revision of the model, which says "New"."""
    folder = hub.model.with_name("next")
    folder.mkdir()
    return write_model(folder, [[TURN, *b"New", END]])


def test_a_revision_chooses_a_branch(branch, command):
    assert reply_of("me/model") == ANSWER
    assert reply_of("me/model", revision="next") == "New"
    assert command("generate", "me/model", "Hi", "--revision", "next")[:2] == (0, "New\n")
    with pytest.raises(mpk.InputError, match="Revision Not Found"):
        reply_of("me/model", revision="absent")
    with pytest.raises(mpk.InputError, match="is a folder"):
        reply_of(branch, revision="next")


def test_an_adapter_finds_its_base(hub, branch, tmp_path):
    write_adapter(hub.root / "me/adapter/main", "me/model")
    assert reply_of("me/adapter") == ANSWER
    assert reply_of(write_adapter(tmp_path / "hub_base", "me/model", revision="next")) == "New"
    assert reply_of(write_adapter(tmp_path / "local_base", str(branch))) == "New"


def test_an_adapter_takes_another_base(parrot, tmp_path, command):
    adapter = write_adapter(tmp_path / "adapter", str(tmp_path / "gone"))
    with pytest.raises(mpk.InputError, match=r"base of the adapter .*gone is not a folder"):
        reply_of(adapter)
    assert command("generate", adapter, "Hi", "--base", parrot)[:2] == (0, ANSWER + "\n")
    with pytest.raises(mpk.InputError, match="a base is for an adapter"):
        reply_of(parrot, base=parrot)


def test_an_adapters_own_tokenizer_comes_before_that_of_its_base(parrot, tmp_path):
    adapter = write_adapter(tmp_path / "adapter", str(parrot))
    write_tokenizer(adapter)
    edit_json(adapter / "tokenizer_config.json", chat_template="a", eos_token="c")
    assert reply_of(adapter) == "b"
