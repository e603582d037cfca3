"""Each key of generation_config.json is applied as transformers applies it, or refused by name."""

import json
import shutil

import mpk
import numpy as np
import pytest
import transformers
from conftest import END, VOCABULARY, WIDTH, edit_json, finished, write_model
from mpk._generation_config import APPLIED, REFUSED
from safetensors.numpy import load_file, save_file

A, B, C, D, E, F = LETTERS = list(b"abcdef")
# Each letter's successors, from the likeliest on.
RANKINGS = {
    A: [B, C, A, D, E, F, END],
    B: [C, D, F, A, B, E, END],
    C: [A, E, D, B, END, F, C],
    D: [E, A, F, C, B, D, END],
    E: [END, F, B, A, D, C, E],
    F: [D, B, END, E, C, A, F],
}


@pytest.fixture(scope="module")
def bigram(tmp_path_factory):
    """Its logits are too far apart for rounding to change a reply."""
    folder = write_model(tmp_path_factory.mktemp("bigram"), [b"ab"])
    weights = load_file(folder / "model.safetensors")
    weights["model.embed_tokens.weight"] = np.eye(VOCABULARY, WIDTH, dtype=np.float32)
    head = weights["lm_head.weight"] = np.full((VOCABULARY, WIDTH), -8, np.float32)
    for token, ranking in RANKINGS.items():
        head[ranking, token] = 1.2 ** -np.arange(len(ranking))
    save_file(weights, folder / "model.safetensors")
    return folder


@pytest.fixture
def folder(bigram, tmp_path):
    return shutil.copytree(bigram, tmp_path / "model")


def load(folder, **arguments):
    return mpk.LLM(folder, batch=1, context=64, **arguments)


def configure(folder, **keys):
    edit_json(folder / "generation_config.json", eos_token_id=END, **keys)


def reply_of_transformers(folder, prompt):
    torch = pytest.importorskip("torch")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    ids = model.generate(torch.tensor([prompt]), tokenizer=tokenizer)[0, len(prompt) :].tolist()
    return ids, tokenizer.decode(ids, skip_special_tokens=True)


CASES = [
    (b"a", {"max_new_tokens": 5, "max_length": 3}),
    (b"ca", {"max_new_tokens": None, "max_length": 7}),
    (b"d", {"min_new_tokens": 4}),
    (b"d", {"min_new_tokens": 20}),
    (b"aad", {"min_length": 5}),
    (b"aad", {"min_length": 30, "min_new_tokens": 2}),
    (b"a", {"repetition_penalty": 1.3}),
    (b"da", {"repetition_penalty": 0.6}),
    (b"a", {"no_repeat_ngram_size": 1}),
    (b"bca", {"no_repeat_ngram_size": 2}),
    (b"a", {"no_repeat_ngram_size": 3}),
    (b"a", {"suppress_tokens": [C, 9999]}),
    (b"a", {"begin_suppress_tokens": [B]}),
    (b"a", {"bad_words_ids": [[C], [END]]}),
    (b"ca", {"bad_words_ids": [[C, A, B], [A, C, A]]}),
    (b"a", {"sequence_bias": [[[D], 3.0], [[A], -1.0]]}),
    (b"da", {"sequence_bias": [[[D], 5.0]], "repetition_penalty": 1.5}),
    (b"a", {"stop_strings": ["x", "ca"]}),
    (b"a", {"stop_strings": "abc"}),
    (b"ab", {"stop_strings": ["b", "abd"]}),
    (b"a", {"do_sample": True, "temperature": 50.0, "top_k": 1, "suppress_tokens": [C]}),
    (b"a", {"do_sample": True, "temperature": 2.0, "top_p": 0.01, "suppress_tokens": [C]}),
    (b"a", {"do_sample": True, "temperature": 9.0, "min_p": 0.95, "suppress_tokens": [C]}),
    (b"a", {"temperature": 50.0, "typical_p": 0.1, "length_penalty": 2.0, "max_new_tokens": 9}),
]


@pytest.mark.filterwarnings("ignore:Unfeasible length")
@pytest.mark.parametrize(("prompt", "keys"), CASES, ids=lambda case: str(case).replace(" ", ""))
def test_a_reply_is_that_of_transformers(folder, prompt, keys):
    configure(folder, **{"max_new_tokens": 12} | keys)
    expected = reply_of_transformers(folder, list(prompt))
    reply = finished(load(folder), list(prompt))
    assert (reply.tokens, reply.text) == expected
    assert reply.text not in ("bca" * 4, "e"), "the keys must change the reply"


def test_the_cases_cover_every_key_that_is_applied():
    assert {key for _, keys in CASES for key in keys} >= APPLIED.keys()


@pytest.mark.parametrize("has_own_file", [False, True])
def test_config_json_counts_only_without_generation_config_json(folder, has_own_file):
    edit_json(folder / "config.json", suppress_tokens=[C], max_length=4)
    if has_own_file:
        configure(folder, max_length=6)
    reply = finished(load(folder), [A])
    assert reply.text == ("bcabc" if has_own_file else "bde")
    assert (reply.tokens, reply.text) == reply_of_transformers(folder, [A])


def test_a_setting_replaces_its_key(folder):
    keys = {"repetition_penalty": 9, "suppress_tokens": [B], "bad_words_ids": [[C]]}
    keys |= {"no_repeat_ngram_size": 1, "sequence_bias": [[[F], 99]], "stop_strings": ["b"]}
    configure(folder, **keys, max_length=2)
    settings = {"repetition_penalty": 1, "suppress_tokens": [], "bad_words": [], "stop": []}
    settings |= {"no_repeat_ngram": 0, "logit_bias": {}, "max_new": 6}
    assert load(folder).generate([A], **settings) == "bcabca"


@pytest.mark.parametrize(
    "keys",
    [
        {"num_beams": 4},
        {"forced_eos_token_id": 0},
        {"guidance_scale": 1.5},
        {"cache_implementation": "quantized"},
        {"sequence_bias": [[[A, B], 2.0]]},
        {"top_k": "many"},
    ],
)
def test_a_key_that_cannot_be_applied_is_refused_as_the_model_loads(folder, keys):
    configure(folder, **keys)
    [key] = keys
    with pytest.raises(mpk.InputError, match=f"generation_config={{'{key}': None}}") as refusal:
        load(folder)
    override = json.loads(str(refusal.value).split("--generation-config ")[1].strip("'"))
    assert load(folder, generation_config=override).generate([A], max_new=3) == "bca"


@pytest.mark.parametrize(
    ("keys", "prompt", "settings"),
    [
        ({"typical_p": 0.5, "do_sample": True}, [A], {"temperature": 0}),
        ({"penalty_alpha": 0.6}, [A], {"top_k": 1}),
        ({"forced_bos_token_id": 0}, [C, A], {}),
        ({"max_length": 1}, [A], {"max_new": 3}),
    ],
)
def test_a_key_that_changes_only_some_replies_refuses_those(folder, keys, prompt, settings):
    configure(folder, **keys)
    llm = load(folder)
    with pytest.raises(mpk.InputError, match=f"cannot apply {next(iter(keys))}"):
        llm.generate([A])
    assert llm.generate(prompt, **settings).startswith("bca")


def test_the_defaults_of_transformers_are_not_refused(folder):
    configure(folder, **transformers.GenerationConfig._get_default_generation_params())
    assert load(folder).generate([A], top_k=1) == "bca" * 6 + "b"


def test_an_override_must_be_a_key_that_counts(folder):
    with pytest.raises(mpk.InputError, match="cannot set eos_token_id"):
        load(folder, generation_config={"eos_token_id": 3})


def test_every_key_of_transformers_has_been_considered():
    read_by_the_runtime = "eos_token_id"
    for_beams = "early_stopping length_penalty diversity_penalty num_beam_groups renormalize_logits"
    for_speed = """use_cache cache_config max_cache_len compile_config disable_compile low_memory
        continuous_batching_config prefill_chunk_size use_mtp speculation_type num_assistant_tokens
        num_assistant_tokens_schedule assistant_confidence_threshold prompt_lookup_num_tokens
        max_matching_ngram_size assistant_early_exit assistant_lookbehind target_lookbehind"""
    for_the_result = """num_return_sequences output_attentions output_hidden_states output_scores
        output_logits return_dict_in_generate pad_token_id"""
    where_mpk_raises = "bos_token_id remove_invalid_values"  # An empty prompt, and NaN logits.
    others = "decoder_start_token_id transformers_version"
    groups = read_by_the_runtime, for_beams, for_speed, for_the_result, where_mpk_raises, others
    known = {*" ".join(groups).split(), *APPLIED, *REFUSED}
    keys = {key for key in vars(transformers.GenerationConfig()) if not key.startswith("_")}
    assert keys - known == set()
