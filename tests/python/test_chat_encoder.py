"""Long chats are tokenised in parts, which are remembered."""

import random

import pytest
from mpk import _chat_encoder
from mpk._chat_encoder import ChatEncoder
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers
from transformers import TokenizersBackend

LONG = "<s>" + "ab " * 400


class Recording(ChatEncoder):
    texts = ()

    def _encode(self, part):
        self.texts += (part,)
        return super()._encode(part)


def make_backend(*added, **options):
    """As with SentencePiece, only the start of a whole text gets a space."""
    merges = [("a", "b"), ("▁", "ab"), ("▁", "▁"), ("b", "<"), ("▁", "<")]
    tokens = [*"▁abs<>[]", *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({token: id for id, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.add_special_tokens(["<s>", *added])
    return TokenizersBackend(tokenizer_object=tokenizer, **options)


@pytest.mark.parametrize(
    ("added", "options"),
    [
        (["[a]"], {}),
        ([AddedToken("[a]", lstrip=True)], {}),
        ([AddedToken("[a]", rstrip=True)], {}),
        ([AddedToken("[a]", single_word=True)], {}),
        ([AddedToken("ab", single_word=True)], {}),
        (["b<s"], {}),
        ([], {"split_special_tokens": True}),
    ],
)
def test_the_parts_have_the_ids_of_the_whole(monkeypatch, added, options):
    monkeypatch.setattr(_chat_encoder, "_PART_CHARACTERS", 3)
    backend = make_backend(*added, **options)
    encoder, draw = ChatEncoder(backend), random.Random(0)
    for _ in range(200):
        text = "".join(draw.choices(["<s>", "[a]", "<b>", "ab", "b", " ", "<"], k=12))
        assert encoder.encode(text, "") == backend.encode(text, add_special_tokens=False), text


@pytest.mark.parametrize(
    "settings",
    [
        {"truncation": True, "max_length": 2},
        {"padding": "max_length", "max_length": 9},
        {"split_special_tokens": True},
    ],
)
def test_a_users_own_call_of_the_tokenizer_changes_no_later_ids(settings):
    backend = make_backend(pad_token="<s>")
    encoder = ChatEncoder(backend)
    expected = encoder.encode("<s>ab ab", "")
    backend("ab", **settings)
    assert encoder.encode("<s>ab ab", "") == expected


def test_a_long_part_is_tokenised_once_for_each_salt():
    encoder = Recording(make_backend())
    for question, salt in (("<s>a", ""), ("<s>b", ""), ("<s>ab", "other")):
        encoder.encode(LONG + question, salt)
    assert encoder.texts == (LONG, "<s>a", "<s>b", LONG, "<s>ab")


def test_the_part_that_was_used_longest_ago_is_forgotten(monkeypatch):
    monkeypatch.setattr(_chat_encoder, "KEPT_BYTES", 7000)  # For two.
    encoder, (a, b, c) = Recording(make_backend()), (LONG + end for end in "abs")
    too_long = "ab " * 3000
    for text in (a, b, a, c, too_long, a, c, b):
        encoder.encode(text, "")
    assert encoder.texts == (a, b, c, too_long, b)
