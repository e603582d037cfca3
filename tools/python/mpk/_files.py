"""Finds a model's files, in a folder or on the Hugging Face hub."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from . import _core
from ._core import InputError

# A model would run without one of these, but differently. So a cache must have all that its
# repository has.
_SETTINGS = [
    "config.json",
    "adapter_config.json",
    "generation_config.json",
    "hf_quant_config.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "additional_chat_templates/*.jinja",
]
# A tokenizer needs one of these.
VOCABULARIES = ["tokenizer.json", "tokenizer.model", "vocab.json", "tekken.json"]
_TOKENIZER = [*VOCABULARIES, "merges.txt", "special_tokens_map.json", "added_tokens.json"]
_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_ADAPTER_WEIGHTS = "adapter_model.safetensors"
_PICKLES = {"pytorch_model.bin", "pytorch_model.bin.index.json"}


class ModelFiles(NamedTuple):
    folder: Path
    base: Path  # With the config and the weights. It is `folder`, unless that is only an adapter.

    def folder_with(self, *names: str) -> Path:
        """An adapter's own tokenizer and settings come before its base's."""
        return self.folder if has_any(self.folder, *names) else self.base


def has_any(folder: Path, *names: str) -> bool:
    return any((folder / name).exists() for name in names)


def read_object(path: Path) -> dict[str, Any]:
    """The keys of a JSON file that are not null. A missing file has none."""
    try:
        members = json.loads(path.read_bytes()) if path.exists() else {}
        return {key: value for key, value in members.items() if value is not None}
    except (OSError, ValueError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not a JSON object: {error}") from error


def find_files(
    model: str | os.PathLike[str],
    revision: str | None,
    base: str | os.PathLike[str] | None,
    check_config: Callable[[Path], object],
) -> ModelFiles:
    """`check_config` can refuse a model from the hub before its weights are fetched."""
    folder = _find_folder(model, revision, check_config)
    if not _is_only_adapter(folder):
        if base is not None:
            raise InputError(f"a base is for an adapter alone, but {model} is not one")
        return ModelFiles(folder, folder)
    if base is not None:
        return ModelFiles(folder, _find_folder(base, None, check_config))
    adapter = read_object(folder / "adapter_config.json")
    name = adapter.get("base_model_name_or_path")
    if not name or not isinstance(name, str):
        raise InputError(
            f"the adapter {model} does not name its base; give one with base or --base"
        )
    base_revision = None if Path(name).is_dir() else adapter.get("revision")
    try:
        return ModelFiles(folder, _find_folder(name, base_revision, check_config))
    except InputError as error:
        raise InputError(
            f"the base of the adapter {model}: {error}; give another with base or --base"
        ) from error


def find_drafter(draft: str | os.PathLike[str] | None) -> str:
    """The value of CompileOptions.draft."""
    if draft is None or draft in ("lookup", "mtp", "none"):
        return str(draft or "")
    if not isinstance(draft, str | os.PathLike) or draft == "":
        raise InputError(f"draft must be lookup, mtp, none, a folder or a name, not {draft!r:.80}")
    try:
        return str(_find_folder(draft, None, lambda _: None).absolute())
    except InputError as error:
        raise InputError(f"the drafter: {error}") from error


def _is_only_adapter(folder: Path) -> bool:
    is_whole = has_any(folder, "config.json") and has_any(folder, *_weight_files(folder))
    return has_any(folder, "adapter_config.json") and not is_whole


def _weight_files(folder: Path) -> list[str]:
    """The files that may hold the weights, or their index."""
    named = read_object(folder / "config.json").get("transformers_weights")
    return [named] if isinstance(named, str) else [_WEIGHTS, _INDEX]


def _find_folder(
    model: str | os.PathLike[str], revision: str | None, check_config: Callable[[Path], object]
) -> Path:
    folder = Path(model).expanduser()
    if folder.is_dir():
        if revision is not None:
            raise InputError(f"a revision is for a name on the hub, but {model} is a folder")
        return folder
    if not isinstance(model, str) or model.startswith((".", "/", "~")):
        raise InputError(f"{model} is not a folder")
    try:
        return _download(model, revision, check_config)
    except _core.Error:
        raise
    except Exception as error:
        raise InputError(f"{model} is not a folder, and cannot be downloaded: {error}") from error


def _download(name: str, revision: str | None, check_config: Callable[[Path], object]) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    folder = Path(snapshot_download(name, revision=revision, allow_patterns=_SETTINGS))
    if not has_any(folder, "adapter_config.json"):
        check_config(folder)

    def fetch(*files: str) -> None:
        # Offline, a cache may lack files that repeat others. Loading names one that it does need.
        with suppress(LocalEntryNotFoundError):
            commit = folder.name
            snapshot_download(name, revision=commit, allow_patterns=["config.json", *files])

    weights = _weight_files(folder)
    fetch(*_TOKENIZER, _ADAPTER_WEIGHTS, *weights)
    first = next((file for file in weights if has_any(folder, file)), "")
    if first.endswith(".json"):
        fetch(*set(read_object(folder / first).get("weight_map", {}).values()))
    if not has_any(folder, "adapter_config.json"):
        if not first:
            _refuse_pickle(name, folder.name)
    elif not has_any(folder, _ADAPTER_WEIGHTS):
        fetch("adapter_model.bin")  # Loading refuses it, and says how to convert it in place.
    return folder


def _refuse_pickle(name: str, commit: str) -> None:
    from huggingface_hub import HfApi

    for file in set(HfApi().list_repo_files(name, revision=commit)) & _PICKLES:
        program = (
            f"import transformers as t; [c.from_pretrained('{name}', revision='{commit}')"
            ".save_pretrained('converted') for c in (t.AutoModelForCausalLM, t.AutoTokenizer)]"
        )
        raise InputError(f'{name}/{file} is a pickle. Convert it: python -c "{program}"')
