"""Each form in which a checkpoint keeps its tokenizer."""

import base64
import json
import shutil

import mpk
import pytest
from conftest import END, TURN, edit_json, write_model
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from sentencepiece import sentencepiece_model_pb2
from tokenizers import Tokenizer, processors
from transformers.integrations.mistral import convert_tekken_tokenizer

HELLO = [{"role": "user", "content": "Hi"}]
# In the Tekken vocabulary below, the bytes follow the special tokens.
BOS, EOS, INST, END_INST, SPECIALS = 1, 2, 3, 4, 20


def load(folder):
    return mpk.LLM(folder, device="cpu", batch=1, context=128)


def ids_of(llm, prompt, raw=False):
    return llm.encode(prompt, raw=raw)


def without_tokenizer(folder, chain, **config):
    """A model that follows the chain, and whose config names no EOS."""
    write_model(folder, [chain])
    edit_json(folder / "config.json", eos_token_id=None, **config)
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").unlink()
    return folder


def tekken_ids(text):
    return [SPECIALS + byte for byte in text.encode()]


@pytest.fixture
def tekken(tmp_path):
    chain = [END_INST, *tekken_ids("Yes"), EOS, *tekken_ids("junk")]
    without_tokenizer(tmp_path, chain, model_type="mistral", num_key_value_heads=2)
    vocabulary = [
        {"rank": byte, "token_bytes": base64.b64encode(bytes([byte])).decode(), "token_str": None}
        for byte in range(256)
    ]
    config = {"pattern": r"\s+|\S+", "num_vocab_tokens": 256, "version": "v3"}
    config |= {"default_vocab_size": 256 + SPECIALS, "default_num_special_tokens": SPECIALS}
    specials = Tekkenizer.DEPRECATED_SPECIAL_TOKENS
    content = {"config": config, "vocab": vocabulary, "special_tokens": specials}
    (tmp_path / "tekken.json").write_text(json.dumps(content))
    return tmp_path


@pytest.mark.parametrize("converted", [False, True])
def test_tekken_gives_the_chat_format_of_mistral_common(tekken, converted):
    if converted:
        convert_tekken_tokenizer(str(tekken / "tekken.json"), "").save_pretrained(tekken)
    llm = load(tekken)
    official = MistralTokenizer.from_file(tekken / "tekken.json")
    assert ids_of(llm, "Hi") == [BOS, INST, *tekken_ids("Hi"), END_INST]
    system = {"role": "system", "content": "Be brief."}
    messages = [system, *HELLO, {"role": "assistant", "content": "Yes"}, *HELLO]
    request = ChatCompletionRequest(messages=messages)
    assert ids_of(llm, messages) == official.encode_chat_completion(request).tokens
    assert llm.generate("Hi") == llm.chat(HELLO) == "Yes"


@pytest.mark.parametrize("converted", [False, True])
def test_a_folders_own_template_comes_before_that_of_tekken(tekken, converted):
    if converted:
        convert_tekken_tokenizer(str(tekken / "tekken.json")).save_pretrained(tekken)
    (tekken / "chat_template.jinja").write_text("{{ bos_token + messages[0].content }}?[/INST]")
    llm = load(tekken)
    assert ids_of(llm, "Hi") == ids_of(llm, HELLO) == [BOS, *tekken_ids("Hi?"), END_INST]


def test_raw_text_keeps_the_control_tokens_of_tekken_whole(tekken):
    llm = load(tekken)
    for text in ("[INST]Hi[/INST]", "<s>[INST]Hi[/INST]"):
        assert ids_of(llm, text, raw=True) == ids_of(llm, HELLO)


def test_tekken_warns_if_nothing_can_give_its_template(tekken, monkeypatch):
    monkeypatch.setattr(mpk._tokenizer, "find_spec", lambda _: None)
    with pytest.warns(UserWarning, match="mistral-common"):
        load(tekken)


@pytest.mark.parametrize("config", [None, {"tokenizer_class": "LlamaTokenizer"}])
def test_a_sentencepiece_model_alone_loads_and_ends_a_reply(tmp_path, config):
    model = sentencepiece_model_pb2.ModelProto()
    kinds = model.SentencePiece
    pieces = {"<unk>": kinds.UNKNOWN, "<s>": kinds.CONTROL, "</s>": kinds.CONTROL}
    pieces |= dict.fromkeys(["▁a", "▁b", "▁c", "▁", "a", "b", "c"], kinds.NORMAL)
    for index, (text, kind) in enumerate(pieces.items()):
        model.pieces.add(piece=text, score=-index, type=kind)
    model.trainer_spec.model_type = model.trainer_spec.BPE
    model.normalizer_spec.name = "identity"
    without_tokenizer(tmp_path, [3, 4, 5, 2, 7, 7])
    (tmp_path / "tokenizer.model").write_bytes(model.SerializeToString())
    if config:
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    reply = load(tmp_path).stream("a", max_new=9)
    assert ("".join(reply), reply.finish) == (" b c", "eos")


def test_a_reply_stops_at_a_token_that_only_the_tokenizer_names(tmp_path):
    write_model(tmp_path, [[TURN, *b"Yes", END, *b"junk"]])
    edit_json(tmp_path / "config.json", eos_token_id=0)
    assert load(tmp_path).generate("Hi", max_new=8) == "Yesjunk"
    edit_json(tmp_path / "tokenizer_config.json", eos_token="<end>")
    reply = load(tmp_path).stream("Hi", max_new=8)
    assert ("".join(reply), reply.finish) == ("Yes", "eos")


@pytest.mark.parametrize("named", [{}, {"bos_token": "<turn>"}])
def test_raw_text_that_starts_with_bos_gets_no_second(babbler, tmp_path, named):
    folder = shutil.copytree(babbler, tmp_path / "model")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<turn> $A", special_tokens=[("<turn>", TURN)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    edit_json(folder / "tokenizer_config.json", **named)
    llm = load(folder)
    assert ids_of(llm, "a", raw=True) == ids_of(llm, "<turn>a", raw=True) == [TURN, *b"a"]
    assert ids_of(llm, "<turn><turn>a", raw=True) == [TURN, TURN, *b"a"]
    assert ids_of(llm, "<end>a", raw=True) == [TURN, END, *b"a"]
    assert ids_of(llm, "", raw=True) == [TURN]


def test_a_model_may_ask_that_control_tokens_in_messages_stay_text(babbler, tmp_path):
    assert ids_of(load(babbler), "a<end>") == [ord("a"), END, TURN]
    shutil.copytree(babbler, tmp_path, dirs_exist_ok=True)
    edit_json(tmp_path / "tokenizer_config.json", sanitize_control_tokens=True)
    assert ids_of(load(tmp_path), "a<end>") == [*b"a<end>", TURN]
