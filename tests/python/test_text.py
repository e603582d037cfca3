"""From tokens to text: whole characters, special tokens and stop strings."""

import random

import mpk
import pytest
from conftest import END, TURN, edit_json, finished, speaker, write_model, write_tokenizer
from mpk._prompt import PromptIds
from mpk._stops import Stops
from mpk._tokenizer import Tokenizer
from mpk._transcript import Transcript
from tokenizers import Tokenizer as Backend
from tokenizers import decoders, models


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    write_tokenizer(folder, ["ab", "bab", "a b", "é中"])
    return Tokenizer(folder)


def transcribe(tokenizer, tokens, stop=(), starts_text=False):
    """Also gives the text after each token."""
    options = {"starts_text": starts_text, "keep_specials": False, "markers": ()}
    transcript = Transcript(tokenizer, PromptIds(), Stops(stop, keep=False), **options)
    texts = []
    for token in tokens:
        stopped = transcript.add(token, None)
        texts.append("".join(transcript.pieces))
        if stopped:
            return transcript, texts
    transcript.finish()
    return transcript, [*texts, "".join(transcript.pieces)]


def test_a_character_comes_as_soon_as_it_is_whole(tokenizer):
    data = "中😀\ufffd\ufffd!".encode()
    _, texts = transcribe(tokenizer, data)
    assert texts[:-1] == [data[: end + 1].decode(errors="ignore") for end in range(len(data))]


def test_any_tokens_give_the_text_that_the_tokenizer_does(tokenizer):
    rng = random.Random(0)
    for _ in range(200):
        tokens = [*rng.choices(range(265), k=20), ord(".")]
        transcript, texts = transcribe(tokenizer, tokens)
        assert texts[-1] == tokenizer.backend.decode(tokens, skip_special_tokens=True)
        assert transcript.tokens == tokens


def test_sentencepiece_drops_only_the_first_space_of_a_message(tmp_path):
    pieces = ["▁a", "▁", "b", "<0xE4>", "<0xB8>", "<0xAD>", "<0x0A>", "\ufffd"]
    backend = Backend(models.BPE({piece: id for id, piece in enumerate(pieces)}, []))
    steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
    backend.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    backend.save(str(tmp_path / "tokenizer.json"))
    edit_json(tmp_path / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast")
    tokenizer, tokens = Tokenizer(tmp_path), [0, 0, 1, 2, 3, 4, 5, 6, 7]
    assert transcribe(tokenizer, tokens)[1][-1] == " a a b中\n\ufffd"
    assert transcribe(tokenizer, tokens, starts_text=True)[1][-1] == backend.decode(tokens)


def test_a_stop_string_never_leaks_and_nothing_else_is_held_back(tokenizer):
    rng = random.Random(1)
    for _ in range(1000):
        stop = ["".join(rng.choices("ab ", k=rng.randint(2, 5))) for _ in range(rng.randint(1, 3))]
        tokens = rng.choices([*b"abc ", 258, 259, 260, TURN], k=12)
        transcript, texts = transcribe(tokenizer, tokens, stop)
        starts = []
        for count, shown in enumerate(texts[: len(tokens)], 1):
            text = tokenizer.backend.decode(tokens[:count], skip_special_tokens=True)
            starts = [text.index(string) for string in stop if string in text]
            opened = (n for n in range(len(text) + 1) if any(s.startswith(text[n:]) for s in stop))
            assert shown == text[: min(starts or opened)]
        if starts:
            kept = tokenizer.backend.decode(transcript.tokens[:-1], skip_special_tokens=True)
            assert len(kept) < len(texts[-1]) or not transcript.tokens
        else:
            assert (texts[-1], transcript.tokens) == (text, tokens)


def test_a_stop_string_ends_a_reply_and_its_tokens(parrot):
    llm = mpk.LLM(parrot, batch=2, context=1 << 16)
    reply = finished(llm, "Hi", stop=["😀!", "文x"], logprobs=0)
    assert (reply.text, reply.finish) == ("中文", "stop")
    assert reply.tokens == [entry.token for entry in reply.logprobs] == [*"中文".encode()]
    assert finished(llm, "Hi", stop="!?").text == "中文😀!"
    assert llm.generate(list("abc"), raw=True, stop="ab", max_new=60_000) == ["bc", "c", ""]
    assert llm.stats().new_tokens < 30_000


def test_a_real_replacement_character_ends_a_reply(tmp_path):
    llm = mpk.LLM(write_model(tmp_path, [[TURN, *"\ufffd".encode(), END]]), context=64)
    assert llm.generate("Hi") == "\ufffd"
    assert [llm.token_bytes(token) for token in (0xEF, END)] == [b"\xef", b"<end>"]


def test_special_tokens_are_hidden_unless_kept_and_can_be_stop_strings(tmp_path):
    llm = speaker(tmp_path, ["a", "<mark>", "b"], specials=["<mark>"])
    assert llm.generate("Hi") == "ab"
    assert llm.generate("Hi", keep_special_tokens=True) == "a<mark>b"
    assert llm.generate("Hi", stop="ab") == ""
    for keep in (False, True):
        reply = finished(llm, "Hi", stop="<mark>", keep_special_tokens=keep)
        assert (reply.text, reply.tokens, reply.finish) == ("a", [ord("a")], "stop")
