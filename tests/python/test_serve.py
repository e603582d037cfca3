"""The server's API, through the openai client."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import mpk
import numpy as np
import openai
import pytest
from conftest import END, TEMPLATE, TURN, edit_json, write_model
from safetensors.numpy import load_file, save_file
from servers import serving

ANSWER = "中文😀!"
HI = [{"role": "user", "content": "Hi"}]
THINK = {"chat_template_kwargs": {"enable_thinking": True}}
CITY = {"type": "object", "properties": {"city": {"const": "Rome"}}, "required": ["city"]}
CITY["additionalProperties"] = False
TOOLS = [{"type": "function", "function": {"name": "go", "parameters": CITY}}]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The parrot, which can also think, and which "~" turns to NaN."""
    chains = [[TURN, *ANSWER.encode(), END], b"abca", [*b"\nHm</think>OK", END]]
    folder = write_model(tmp_path_factory.mktemp("thinker"), chains)
    template = TEMPLATE + "{{ '<think>\\n' if enable_thinking }}"
    edit_json(folder / "tokenizer_config.json", chat_template=template)
    weights = load_file(folder / "model.safetensors")
    weights["model.embed_tokens.weight"][ord("~")] = np.nan
    save_file(weights, folder / "model.safetensors")
    with serving(folder, "--batch=4", "--context=1024", "--cache=4096") as server:
        yield server


@pytest.fixture(scope="module")
def sampler(babbler):
    config = '--generation-config={"max_new_tokens": 7}'
    with serving(babbler, "--batch=4", "--context=512", "--cache=2048", config) as server:
        yield server


@pytest.fixture(scope="module")
def llm(babbler):
    return mpk.LLM(babbler, batch=4, context=512, cache=2048)


def joined(chunks, field="content", index=0):
    choices = [choice for chunk in chunks for choice in chunk.choices if choice.index == index]
    return "".join(getattr(choice.delta, field, None) or "" for choice in choices)


def test_a_chat_completion(server):
    response = server.chat()
    [choice] = response.choices
    assert (choice.message.role, choice.message.content) == ("assistant", ANSWER)
    assert (choice.finish_reason, choice.logprobs) == ("stop", None)
    assert (response.object, response.model) == ("chat.completion", "model")
    usage = response.usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (3, 12, 15)
    type(response).model_validate(response.to_dict())


def test_a_stream_has_each_choice_and_then_the_usage(server):
    chunks = list(server.chat(stream=True, n=3, stream_options={"include_usage": True}))
    for index in range(3):
        own = [choice for chunk in chunks for choice in chunk.choices if choice.index == index]
        assert joined(chunks, index=index) == ANSWER
        assert [choice.delta.role for choice in own] == ["assistant"] + [None] * (len(own) - 1)
        assert [choice.finish_reason for choice in own] == [None] * (len(own) - 1) + ["stop"]
    assert len({chunk.id for chunk in chunks}) == 1
    assert [bool(chunk.usage) for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
    assert (chunks[-1].usage.prompt_tokens, chunks[-1].usage.completion_tokens) == (3, 36)
    for chunk in chunks:
        type(chunk).model_validate(chunk.to_dict())
    text = server.call("/v1/chat/completions", {"messages": HI, "stream": True})[1]
    assert text.endswith("\n\ndata: [DONE]\n\n")
    assert "usage" not in text


def test_the_model_is_listed_and_no_other_is_served(server):
    [model] = server.client.models.list()
    assert (model.id, model.max_model_len) == ("model", 1024)
    assert server.client.models.retrieve("model") == model
    with pytest.raises(openai.NotFoundError, match="not some/other"):
        server.client.models.retrieve("some/other")
    with pytest.raises(openai.NotFoundError) as error:
        server.client.chat.completions.create(model="other", messages=HI)
    assert error.value.code == "model_not_found"


def test_where_a_reply_ends(server):
    def ending(prompt, **parameters):
        [choice] = server.complete(prompt, **parameters).choices
        return choice.text, choice.finish_reason

    assert ending("a", max_tokens=4) == ("bcab", "length")
    assert ending("a" * 1021) == ending("a" * 1021, max_tokens=1 << 70) == ("bcab", "length")
    assert ending("a", stop=["x", "ab"]) == ("bc", "stop")
    assert ending("a", extra={"stop_token_ids": [ord("a")]}) == ("bc", "stop")
    assert ending("O", max_tokens=4) == ("K", "stop")
    assert ending("O", max_tokens=4, extra={"min_tokens": 4})[1] == "length"
    specials = {"ignore_eos": True, "skip_special_tokens": False}
    assert ending("O", max_tokens=2, extra=specials) == ("K<end>", "length")
    assert "".join(c.choices[0].text for c in server.complete("a", stop="ab", stream=True)) == "bc"
    assert server.chat(max_completion_tokens=3).choices[0].message.content == "中"


def test_the_models_own_limit_is_the_default(sampler):
    assert sampler.chat().usage.completion_tokens == 7


def test_each_form_of_prompt(server):
    def texts(prompt, **parameters):
        return [c.text for c in server.complete(prompt, max_tokens=2, **parameters).choices]

    assert texts(list(b"ab")) == ["ca"]
    assert texts(["a", "b"], n=2, best_of=2) == ["bc", "bc", "ca", "ca"]
    assert texts([list(b"ab"), list(b"c")], echo=True) == ["abca", "cab"]
    assert server.complete(["aaa", "b"], n=2, max_tokens=1).usage.prompt_tokens == 4


def test_each_form_of_message(server):
    earlier = server.chat().choices[0].message
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
        earlier.model_dump(),
        {"role": "user", "content": "ab", "name": "Ann"},
    ]
    assert server.chat(messages).usage.prompt_tokens == 10 + 12 + 3
    begun = [*HI, {"role": "assistant", "content": "中"}]
    extra = {"continue_final_message": True, "add_generation_prompt": False}
    assert server.chat(begun, extra).choices[0].message.content == ANSWER[1:]


def test_reasoning_is_apart_from_the_content(server):
    message = server.chat(extra=THINK).choices[0].message
    assert (message.reasoning_content, message.content) == ("Hm", "OK")
    chunks = list(server.chat(stream=True, reasoning_effort="medium"))
    assert (joined(chunks, "reasoning_content"), joined(chunks)) == ("Hm", "OK")
    assert server.chat(reasoning_effort="none").choices[0].message.content == ANSWER


def test_a_tool_is_called_and_answered(server):
    named = {"type": "function", "function": {"name": "go"}}
    [choice] = server.chat(extra=THINK, tools=TOOLS, tool_choice=named).choices
    [call] = choice.message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("go", {"city": "Rome"})
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    result = {"role": "tool", "tool_call_id": call.id, "content": "Done"}
    [choice] = server.chat([*HI, choice.message, result], tools=TOOLS).choices
    assert (choice.finish_reason, choice.message.content) == ("stop", ANSWER)


def test_the_client_puts_streamed_tool_calls_together(server):
    def calls(**parameters):
        with server.client.chat.completions.stream(
            model="model",
            messages=HI,
            tools=TOOLS,
            tool_choice="required",
            logit_bias={ord("\n"): 100, END: -100},
            extra_body=THINK,
            **parameters,
        ) as stream:
            [choice] = stream.until_done().current_completion_snapshot.choices
        return choice.finish_reason, [call.function.arguments for call in choice.message.tool_calls]

    assert calls(parallel_tool_calls=False) == ("tool_calls", ['{"city": "Rome"}'])
    reason, arguments = calls(max_tokens=200)
    assert (reason, arguments[:2]) == ("length", ['{"city": "Rome"}'] * 2)


def test_constraints(server):
    def text(extra=None, **parameters):
        return server.chat(extra=extra, **parameters).choices[0].message.content

    form = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY, "strict": True}}
    assert json.loads(text(response_format=form)) == {"city": "Rome"}
    assert text(response_format={"type": "json_object"}, logit_bias={ord("}"): 100}) == "{}"
    assert text(response_format={"type": "text"}) == ANSWER
    assert json.loads(text({"structured_outputs": {"json": CITY}})) == {"city": "Rome"}
    assert text({"structured_outputs": {"regex": "x{3}"}}) == "xxx"
    assert text({"structured_outputs": {"choice": ["no", "中文"]}}) == "中文"
    assert text({"structured_outputs": {"grammar": 'start: "p" "q"'}}) == "pq"


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 3},
        {"seed": -5},
        {"top_k": 2},
        {"top_p": 0.2},
        {"min_p": 0.7},
        {"repetition_penalty": 0.1},
        {"presence_penalty": -2},
        {"frequency_penalty": -2},
        {"logit_bias": {65: 5}},
    ],
)
def test_a_sampling_parameter_reaches_the_model(sampler, llm, settings):
    base = {"temperature": 1, "seed": 1, "repeatable": True}
    expected = llm.generate(["Hi", "Hi"], max_new=60, **base | settings)
    assert expected[0] not in (expected[1], llm.generate("Hi", max_new=60, **base))
    response = sampler.chat(extra=base | settings, max_tokens=60, n=2)
    assert [choice.message.content for choice in response.choices] == expected


def test_chat_logprobs(sampler, llm):
    reply = llm.stream("Hi", max_new=20, logprobs=3, repeatable=True)
    list(reply)
    parameters = {"max_tokens": 20, "logprobs": True, "top_logprobs": 3}
    parameters["extra"] = {"repeatable": True}
    entries = sampler.chat(**parameters).choices[0].logprobs.content
    assert [(e.bytes, e.logprob) for e in entries] == [
        (list(llm.token_bytes(e.token)), e.logprob) for e in reply.logprobs
    ]
    assert [[top.logprob for top in e.top_logprobs] for e in entries] == [
        [logprob for _, logprob in e.top] for e in reply.logprobs
    ]
    chunks = sampler.chat(stream=True, **parameters)
    assert [entry for chunk in chunks for entry in chunk.choices[0].logprobs.content] == entries


def test_echo_scores_the_prompt(server):
    def scores(**parameters):
        return server.complete("ab中", echo=True, logprobs=1, **parameters)

    [choice] = scores().choices
    logprobs = choice.logprobs
    assert choice.text == "ab" + ANSWER
    assert logprobs.tokens[:3] + logprobs.tokens[-2:] == ["a", "b", "bytes:\\xe4", "!", "<end>"]
    assert logprobs.text_offset == [0, 1, 2, 3, 3, 3, 4, 4, 4, 5, 5, 5, 5, 6]
    assert logprobs.token_logprobs[0] is logprobs.top_logprobs[0] is None
    likely = [math.exp(logprob) > 0.99 for logprob in logprobs.token_logprobs[1:]]
    assert likely == [True, False] + [True] * 11
    assert list(logprobs.top_logprobs[2]) == ["c", "bytes:\\xe4"]
    pieces = [chunk.choices[0] for chunk in scores(stream=True)]
    assert "".join(piece.text for piece in pieces) == choice.text
    assert [at for piece in pieces for at in piece.logprobs.text_offset] == logprobs.text_offset
    [alone] = scores(max_tokens=0).choices
    assert (alone.text, alone.logprobs.tokens) == ("ab中", logprobs.tokens[:5])
    assert alone.logprobs.token_logprobs == logprobs.token_logprobs[:5]


def test_a_prefix_is_cached_for_its_own_salt(server):
    def cached(ending, salt):
        usage = server.chat("z" * 600 + ending, {"cache_salt": salt}).usage
        return usage.prompt_tokens_details.cached_tokens

    assert cached("1", "ann") == 0
    assert 512 <= cached("2", "ann") <= 600
    assert cached("2", "bob") == 0


@pytest.mark.parametrize("stream", [False, True])
def test_a_nan_fails_only_its_own_request(server, stream):
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(server.complete, "a", max_tokens=300)
        with pytest.raises(openai.InternalServerError, match="NaN"):
            server.complete("x~a", stream=stream)
        assert other.result().choices[0].text == "bca" * 100
    assert server.call("/health")[0] == 200


def test_a_failure_inside_a_stream_is_an_event(server):
    pieces = []
    with pytest.raises(openai.APIError) as error:
        extra = {"structured_outputs": {"regex": "x{50}~x"}}
        pieces.extend(chunk.choices[0].text for chunk in server.complete("a", extra, stream=True))
    assert "".join(pieces) == "x" * 50 + "~"
    assert error.value.body["type"] == "server_error"


def test_parameters_that_cannot_change_the_reply_are_taken(server):
    extra = {"user": "u", "store": False, "metadata": {}, "modalities": ["text"], "audio": None}
    extra |= {"temperature": None, "tools": [], "stop": [], "top_k": -1, "n": None}
    assert server.chat(extra=extra).choices[0].message.content == ANSWER


def test_every_parameter_of_the_client_is_applied_or_harmless_or_refused(server):
    """A new one is refused, so this only keeps the list of ignored ones from growing unseen."""
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

    def ignores(name):
        return server.call("/v1/chat/completions", {"messages": HI, name: [[]]})[0] == 200

    ignored = set(filter(ignores, CompletionCreateParamsStreaming.__annotations__))
    assert {name for name in ignored if not name.startswith("prompt_cache_")} == {
        *("metadata", "prediction", "safety_identifier", "service_tier", "store", "user")
    }


@pytest.mark.parametrize(
    "parameters",
    [
        {"web_search_options": {}},
        {"modalities": ["audio"]},
        {"echo": True},
        {"chat_template": "{{ 1 }}"},
        {"chat_template_kwargs": {"chat_template": "{{ 1 }}"}},
        {"chat_template_kwargs": {"tokenize": True}},
        {"temperature": -1},
        {"temperature": "hot"},
        {"top_k": 1 << 70},
        {"min_tokens": 1 << 70},
        {"min_tokens": 3, "structured_outputs": {"choice": ["a"]}},
        {"n": 129},
        {"max_tokens": 1, "max_completion_tokens": 2},
        {"top_logprobs": 2},
        {"top_logprobs": 21, "logprobs": True},
        {"logit_bias": {"x": 1}},
        {"logit_bias": {"9999": 1}},
        {"stop": ["x"] * 33},
        {"stop": "x" * 257},
        {"stop_token_ids": [9999]},
        {"reasoning_effort": "high"},
        {"add_generation_prompt": False},
        {"messages": []},
        {"messages": [{"role": "robot", "content": "Hi"}]},
        {"messages": [{"role": "assistant", "function_call": {"name": "go"}}]},
        {"tools": [{"type": "custom", "custom": {"name": "go"}}]},
        {"tools": [{"type": "function", "function": {"name": "go", "description": "x" * 2**18}}]},
        {"tool_choice": "required"},
        {"tool_choice": {"type": "allowed_tools"}, "tools": TOOLS},
        {"response_format": {"type": "json_schema"}},
        {"structured_outputs": {"regex": "x" * 2**18}},
        {"structured_outputs": {"regex": "x"}, "response_format": {"type": "json_object"}},
        {"structured_outputs": {"whitespace_pattern": " "}},
    ],
    ids=lambda parameters: f"{parameters!s:.60}",
)
def test_a_bad_parameter_is_refused_by_name(server, parameters):
    with pytest.raises(openai.BadRequestError) as error:
        server.chat(extra=parameters, stream=True)
    name = next(iter(parameters))
    assert name == error.value.param or name in error.value.body["message"]
    assert error.value.type == "invalid_request_error"


@pytest.mark.parametrize(
    ("prompt", "parameters", "message"),
    [
        ("a", {"suffix": "b"}, "suffix"),
        ("a", {"best_of": 2}, "best_of"),
        ("", {}, "empty"),
        ([9999], {}, "outside the vocabulary"),
        ([1, "a"], {}, "mixes"),
        (["a"] * 65, {"n": 2}, "130 choices"),
    ],
    ids=lambda value: f"{value!s:.20}",
)
def test_a_bad_completion_names_its_cause(server, prompt, parameters, message):
    with pytest.raises(openai.BadRequestError, match=message):
        server.complete(prompt, **parameters)


def test_too_long_a_prompt_has_the_code_that_agents_know(server):
    assert server.complete("a" * 1024).choices[0].text == "b"
    with pytest.raises(openai.BadRequestError, match="1025 tokens") as error:
        server.complete("a" * 1025)
    assert error.value.code == "context_length_exceeded"
