"""Replies that keep to a JSON schema, a regex, a choice or a grammar."""

import json
import re
from functools import reduce

import mpk
import pytest
from conftest import END, edit_json, finished, speaker, write_model

SCHEMA = {
    "$defs": {"size": {"type": "integer", "minimum": 3, "maximum": 99}},
    "type": "object",
    "properties": {"size": {"$ref": "#/$defs/size"}, "name": {"type": "string", "maxLength": 4}},
    "required": ["size", "name"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def llm(tmp_path_factory):
    """It babbles, and its vocabulary is padded past its tokenizer's."""
    folder = write_model(tmp_path_factory.mktemp("model"), vocabulary=300)
    edit_json(folder / "config.json", eos_token_id=END)
    return mpk.LLM(folder, batch=4, context=256)


def samples(llm, **settings):
    replies = llm.stream_all(["Hi"] * 6, temperature=1, top_k=0, seed=0, **settings)
    texts = ["".join(reply) for reply in replies]
    assert {reply.finish for reply in replies} == {"eos"}
    assert len(set(texts)) > 1
    return texts


def test_a_json_schema(llm):
    for value in map(json.loads, samples(llm, json_schema=SCHEMA)):
        assert list(value) == ["size", "name"]
        assert 3 <= value["size"] <= 99 and len(value["name"]) <= 4


def test_an_empty_schema_is_any_json(tmp_path):
    assert speaker(tmp_path, [*"[1]", "junk"]).generate("Hi", json_schema={}) == "[1]"


def test_a_regex(llm):
    pattern = r"\d{2}/[a-c]{1,3}é"
    assert all(re.fullmatch(pattern, text, re.ASCII) for text in samples(llm, regex=pattern))


def test_a_choice_is_of_plain_texts(llm):
    choice = ["a.*", 'say "中"\n', "😀", "<end>", ""]
    assert set(samples(llm, choice=choice)) <= set(choice)
    for text in choice:
        assert llm.generate("Hi", choice=[text]) == text


def test_a_grammar(llm):
    texts = samples(llm, grammar='start: "(" item ")"\nitem: "x" | "y" | start')
    assert all(re.fullmatch(r"\(+[xy]\)+", t) and t.count("(") == t.count(")") for t in texts)


def test_a_constraint_holds_its_own_reply_alone(llm):
    settings = {"max_new": 30, "repeatable": True, "ignore_eos": True}
    alone = finished(llm, "Hi", **settings).tokens
    held, free = llm.stream("Hi", regex="a{30}"), llm.stream("Hi", **settings)
    assert ("".join(held), list(free) and free.tokens) == ("a" * 30, alone)


def test_a_constraint_that_no_token_can_meet_is_an_error(llm):
    with pytest.raises(mpk.RunError):
        llm.generate("Hi", regex="ab", suppress_tokens=[ord("b")])
    assert llm.generate("Hi", regex="ab") == "ab"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"regex": "a", "choice": ["a"]}, "one constraint, but it has regex and choice"),
        ({"regex": "(a"}, "cannot use regex"),
        ({"regex": "\udcff"}, "not valid Unicode"),
        ({"regex": "a", "ignore_eos": True}, "ignore_eos is set"),
        ({"choice": []}, "choice must be a list of texts"),
        ({"choice": "ab"}, "choice must be a list of texts"),
        ({"grammar": "start: missing"}, "cannot use grammar.*missing"),
        ({"json_schema": "{}"}, "json_schema is of a wrong type"),
        ({"json_schema": {"type": "array", "uniqueItems": True}}, "uniqueItems"),
        ({"json_schema": {"$ref": "#/$defs/missing"}}, "missing"),
        ({"json_schema": {"const": {1}}}, "not valid JSON"),
        ({"json_schema": {"const": "x" * 300_000}}, "the limit is 262144"),
        ({"json_schema": reduce(lambda s, _: {"items": s}, range(2000), {})}, "64 levels"),
    ],
)
def test_a_bad_constraint_names_its_cause(llm, settings, message):
    with pytest.raises(mpk.InputError, match=message):
        llm.stream("Hi", **settings)
