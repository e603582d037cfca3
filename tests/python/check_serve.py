"""The server with a real model and real clients. `tools/dev serve-check` runs this file.

It downloads SmolLM2-135M-Instruct, and needs PyTorch, lm-eval and smg.
"""

import json
import math
import re
import shlex
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import openai
import pydantic
import pytest
from servers import Server, serving, wait_until

ROOT = Path(__file__).parents[2]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIZES = "--batch=4", "--context=1024", "--cache=4096"
CAPITAL = "What is the capital of France?"
COUNT = "1, 2, 3, 4,"
QUESTIONS = [
    ("The capital of Italy is", ["Rome", "Paris", "a kind of cheese"]),
    ("Water freezes at zero degrees", ["Celsius", "of separation", "north"]),
    ("A week has", ["seven days", "twelve months", "no end"]),
    ("Bees make", ["honey", "steel", "咖啡"]),
    ("The opposite of hot is", ["cold", "tall", "Tuesday"]),
    ("def add(a, b):\n    return a", ["+ b", "- b", "import os"]),
]


class Weather(pydantic.BaseModel):
    """Tells the weather in a city."""

    city: Literal["Paris", "Tokyo", "Lima"]
    unit: Literal["celsius", "fahrenheit"]


@pytest.fixture(scope="module")
def server():
    with serving(MODEL, *SIZES) as server:
        yield server


def text(response):
    return response.choices[0].message.content


def test_chat_whole_and_streamed(server):
    parameters = {"max_tokens": 20, "extra": {"repeatable": True}}
    whole = server.chat(CAPITAL, **parameters)
    assert "Paris" in text(whole)
    assert whole.choices[0].finish_reason == "stop"
    usage = {"include_usage": True}
    *chunks, last = server.chat(CAPITAL, stream=True, stream_options=usage, **parameters)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text(whole)
    assert last.usage.total_tokens == whole.usage.total_tokens
    assert [model.id for model in server.client.models.list()] == ["model"]


def test_stops_bias_and_penalties(server):
    def continuation(prompt, **parameters):
        return server.complete(prompt, **{"max_tokens": 9} | parameters).choices[0].text

    assert continuation(COUNT) == " 5, 6, 7,"
    assert continuation(COUNT, stop=", 7") == " 5, 6"
    assert continuation(COUNT, frequency_penalty=2, max_tokens=24).count(",") < 8
    assert continuation(COUNT, extra={"repetition_penalty": 3}) != " 5, 6, 7,"
    assert "Paris" in continuation("The capital of France is", max_tokens=1)
    from transformers import AutoTokenizer

    [paris] = AutoTokenizer.from_pretrained(MODEL).encode(" Paris")
    banned = continuation("The capital of France is", max_tokens=1, logit_bias={paris: -100})
    assert "Paris" not in banned
    assert server.chat(CAPITAL, {"min_tokens": 16}, max_tokens=16).usage.completion_tokens == 16


def test_seeds_repeat_beside_other_traffic(server):
    def stories(seed):
        parameters = {"max_tokens": 10, "temperature": 1, "n": 2, "seed": seed}
        response = server.complete("Once upon a time", {"repeatable": True}, **parameters)
        return [choice.text for choice in response.choices]

    alone = stories(1)
    with ThreadPoolExecutor(2) as pool:
        again, other = pool.map(stories, [1, 9])
    assert again == alone
    assert len({*alone, *other}) == 4


def test_logprobs_and_echo(server):
    [choice] = server.chat(CAPITAL, max_tokens=7, logprobs=True, top_logprobs=20).choices
    entries = choice.logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in entries).decode() == choice.message.content
    for entry in entries:
        assert (entry.top_logprobs[0].token, len(entry.top_logprobs)) == (entry.token, 20)
        assert 0.8 < sum(math.exp(top.logprob) for top in entry.top_logprobs) < 1.001
    [choice] = server.complete(COUNT, echo=True, logprobs=2, max_tokens=2).choices
    assert choice.text == "".join(choice.logprobs.tokens) == COUNT + " 5"
    for token, offset in zip(choice.logprobs.tokens, choice.logprobs.text_offset, strict=True):
        assert choice.text.startswith(token, offset)


def test_structured_output(server):
    messages = [{"role": "user", "content": "Give the weather in Paris as JSON."}]
    parse = server.client.chat.completions.parse
    response = parse(model="model", messages=messages, response_format=Weather)
    assert response.choices[0].message.parsed.city == "Paris"
    question = "Convert to JSON: name is Ann, age is 30."
    response = server.chat(question, response_format={"type": "json_object"}, max_tokens=60)
    assert json.loads(text(response)) == {"name": "Ann", "age": 30}
    choice = {"structured_outputs": {"choice": ["Berlin", "Paris", "Madrid"]}}
    assert text(server.chat(CAPITAL, choice)) == "Paris"
    year = {"structured_outputs": {"regex": r"\d{4}"}}
    assert re.fullmatch(r"\d{4}", text(server.chat("When did the Second World War end?", year)))


def test_a_tool_call_and_its_result(server):
    messages = [{"role": "user", "content": "What is the weather in Tokyo?"}]
    tools = [openai.pydantic_function_tool(Weather)]
    with server.client.chat.completions.stream(
        model="model",
        messages=messages,
        tools=tools,
        tool_choice="required",
        parallel_tool_calls=False,
    ) as stream:
        [choice] = stream.get_final_completion().choices
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, call.function.parsed_arguments.city) == ("tool_calls", "Tokyo")
    result = {"role": "tool", "tool_call_id": call.id, "content": "It is 17 degrees in Tokyo."}
    messages += [choice.message, result]
    assert "Tokyo" in text(server.chat(messages, tools=tools, tool_choice="none", max_tokens=24))


def test_a_message_is_continued_and_its_prefix_is_cached(server):
    def ask(salt):
        messages = [
            {"role": "system", "content": "You are a careful teacher of geography. " * 20},
            {"role": "user", "content": CAPITAL},
            {"role": "assistant", "content": "The capital of France is"},
        ]
        extra = {"continue_final_message": True, "cache_salt": salt}
        response = server.chat(messages, extra, max_tokens=1)
        assert text(response) == " Paris"
        return response.usage.prompt_tokens_details.cached_tokens

    assert [ask(salt) >= 128 for salt in "aab"] == [False, True, False]


def test_a_client_that_leaves_cancels_its_request(server):
    before = server.metric("generated_tokens_total")
    with server.complete(COUNT, {"ignore_eos": True}, stream=True) as stream:
        next(stream)
    wait_until(lambda: server.metric("replies_running") == 0)
    assert server.metric("generated_tokens_total") - before < 500


def test_lm_eval_scores_as_it_does_with_transformers(server, tmp_path):
    """The server may be twice as far from float32 as transformers is in bfloat16."""
    import lm_eval

    data = tmp_path / "questions.jsonl"
    data.write_text("\n".join(json.dumps({"text": q, "choices": c}) for q, c in QUESTIONS))
    task = {
        "task": "questions",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data)}, "cache_dir": str(tmp_path)},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "text",
        "doc_to_choice": "choices",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc"}],
    }

    def scores(kind, **arguments):
        result = lm_eval.simple_evaluate(kind, arguments, [dict(task)], batch_size=4, device="cpu")
        pairs = [pair for s in result["samples"]["questions"] for pair in s["filtered_resps"]]
        return tuple(zip(*pairs, strict=True))

    url = f"{server.url}/v1/completions"
    remote = {"base_url": url, "tokenizer": MODEL, "tokenizer_backend": "huggingface"}
    served, greedy = scores("local-completions", model="model", **remote)
    exact, exact_greedy = scores("hf", pretrained=MODEL, dtype="float32")
    rough, _ = scores("hf", pretrained=MODEL, dtype="bfloat16")
    print(f"from float32: the server {math.dist(served, exact)}, bf16 {math.dist(rough, exact)}")
    assert len(served) == 18
    assert math.dist(served, exact) <= 2 * math.dist(rough, exact)
    assert greedy == exact_greedy


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def routing(replicas, key):
    """Runs the manual's command, on other ports."""
    manual = (ROOT / "docs/serving.md").read_text().replace("\\\n", "")
    line = re.search("(?m)^smg launch .*", manual)[0].replace("$MPK_API_KEY", key)
    ports = {"8000": free_port(), "8001": replicas[0].port, "8002": replicas[1].port}
    words = shlex.split(re.sub(r"\b800\d\b", lambda match: str(ports[match[0]]), line))
    command = [
        sys.executable,
        "-m",
        *words,
        f"--prometheus-port={free_port()}",
        "--log-level=error",
    ]
    with subprocess.Popen(command) as process:
        router = Server(process, ports["8000"], key)

        def has_both():
            with suppress(ConnectionError):
                return router.call("/workers")[1].count('"is_healthy":true') == 2

        try:
            wait_until(has_both)
            yield router
        finally:
            process.kill()


def test_a_router_keeps_a_conversation_on_its_cache_and_outlives_a_replica():
    def turn(talk):
        talk.append({"role": "user", "content": "Tell me more."})
        response = router.chat(talk, max_tokens=4)
        talk.append({"role": "assistant", "content": text(response)})
        return response.usage.prompt_tokens_details.cached_tokens

    def answered():
        return [replica.metric('requests_total{status="200"}') for replica in (first, second)]

    def one_talk_on_each():
        """The router may give a new conversation to either replica."""
        talks = {}
        for number in range(20):
            talk = [{"role": "system", "content": f"{number}: you teach history. " * 25}]
            before = answered()
            assert turn(talk) == 0
            talks[answered()[0] > before[0]] = talk
            if len(talks) == 2:
                return list(talks.values())
        pytest.fail("one replica got every conversation")

    with (
        serving(MODEL, *SIZES, key="secret") as first,
        serving(MODEL, *SIZES, key="secret") as second,
        routing([first, second], "secret") as router,
    ):
        with pytest.raises(openai.AuthenticationError):
            Server(None, router.port, "wrong").chat()
        talks = one_talk_on_each()
        before = answered()
        # In this order, taking the replicas in turn would miss the cache.
        assert all(turn(talks[index]) >= 128 for index in (1, 1, 0, 0))
        assert answered() == [count + 2 for count in before]
        extra = {"structured_outputs": {"choice": ["Lima"]}, "repeatable": True}
        chunks = router.chat(CAPITAL, extra, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Lima"
        first.process.kill()
        first.process.wait()
        assert sorted(turn(talk) >= 128 for talk in talks) == [False, True]
        assert all(turn(talk) >= 128 for talk in talks)
