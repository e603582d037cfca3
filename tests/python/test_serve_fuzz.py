"""Damaged requests get a reply or a 4xx error, and never hurt the server.

MPK_FUZZ_SECONDS goes on past the first requests, as `tools/dev fuzz` does.
"""

import copy
import itertools
import json
import os
import random
import time
from collections import Counter

from conftest import END, edit_json, write_model, write_tokenizer
from servers import serving

TEMPLATE = (
    "{{ tools | tojson if tools }}{% for m in messages %}{{ m.content }}"
    "{% for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}"
    "{{ '<end>' if m.role == 'assistant' else '<turn>' }}{% endfor %}"
    "{{ '<think>\\n' if enable_thinking }}"
)
SCHEMA = {
    "type": "object",
    "properties": {"a": {"type": "integer", "maximum": 9}, "b": {"$ref": "#/$defs/b"}},
    "$defs": {"b": {"type": "array", "items": {"enum": ["x", 1]}, "maxItems": 2}},
    "required": ["a"],
}
SAMPLING = {"temperature": 0.5, "top_k": 5, "top_p": 0.9, "min_p": 0.1, "seed": 1, "n": 2}
SAMPLING |= {"repetition_penalty": 1.1, "presence_penalty": 0.5, "logit_bias": {"97": 1}}
STOPS = {"stop": ["ab"], "stop_token_ids": [5], "min_tokens": 1, "ignore_eos": True}
STREAM = {"stream": True, "stream_options": {"include_usage": True}}
CALL = {"id": "1", "type": "function", "function": {"name": "go", "arguments": '{"a": 1}'}}
HI = [{"role": "user", "content": "Hi"}]
HISTORY = [
    {"role": "system", "content": [{"type": "text", "text": "Be brief."}]},
    {"role": "assistant", "content": None, "reasoning_content": "Hm", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": "2"},
]
TOOLS = {"tools": [{"type": "function", "function": {"name": "go", "parameters": SCHEMA}}]}
REQUESTS = [
    {"messages": HI, "logprobs": True, "top_logprobs": 2} | SAMPLING | STOPS,
    {"messages": HISTORY, "tool_choice": "required", "parallel_tool_calls": False} | TOOLS,
    {"messages": HI, "tool_choice": {"type": "function", "function": {"name": "go"}}} | TOOLS,
    {"messages": HI, "chat_template_kwargs": {"enable_thinking": True}} | TOOLS | STREAM,
    {"messages": HI, "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
    {"messages": [*HI, {"role": "assistant", "content": "a"}], "continue_final_message": True},
    {"prompt": "ab", "echo": True, "logprobs": 2, "cache_salt": "s"} | SAMPLING | STREAM,
    {"prompt": [[1, 2], [3]], "repeatable": True, "skip_special_tokens": False} | STOPS,
    {"prompt": ["a"], "structured_outputs": {"regex": "[ab]{2}"}},
    {"prompt": [97], "structured_outputs": {"choice": ["a", "bc"]}},
    {"prompt": "a", "structured_outputs": {"grammar": 'start: "a" | "b"'}},
]
EDGES = [0, 1, -1, 2, 20, 257, 258, 2**31, 2**32, 2**63, 2**64, -(2**63) - 1, 10**30]
EDGES += [0.0, 1e-320, 1e-45, 1e39, 1e308, True, False, None, [], {}, [[]], [None], {"": {}}]
EDGES += ["", " ", "\0", "\ud800", "😀", "<end>", "{{ 1 }}", "(", "#", "a" * 300]


def places(value):
    """Each list or dict in a value, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def damaged(request, draw):
    request = copy.deepcopy(request)
    for _ in range(draw.randint(1, 2)):
        holder, key = draw.choice(list(places(request)))
        other, other_key = draw.choice(list(places(draw.choice(REQUESTS))))
        value = copy.deepcopy(other[other_key])
        way = draw.randrange(5)
        if way == 0:
            del holder[key]
        elif way == 1 and isinstance(holder, dict):
            holder[str(other_key)] = value
        else:
            holder[key] = value if way == 2 else copy.deepcopy(draw.choice(EDGES))
    return request


def seeds():
    end = time.monotonic() + float(os.environ.get("MPK_FUZZ_SECONDS", 0))
    return itertools.takewhile(lambda n: n < 300 or time.monotonic() < end, itertools.count())


def test_damaged_requests(tmp_path):
    write_tokenizer(write_model(tmp_path), template=TEMPLATE)
    edit_json(tmp_path / "config.json", eos_token_id=END)
    statuses = Counter()
    with serving(tmp_path, "--batch=4", "--context=512", "--cache=2048") as server:
        for seed in seeds():
            whole = REQUESTS[seed % len(REQUESTS)] | {"max_tokens": 3}
            request = whole if seed < len(REQUESTS) else damaged(whole, random.Random(seed))
            path = "/v1/chat/completions" if "messages" in whole else "/v1/completions"
            status, text = server.call(path, request)
            assert status == 200 or (status == 400 and request is not whole), (request, text)
            if status == 400:
                assert json.loads(text)["error"]["message"]
            elif request.get("stream"):
                assert text.endswith("data: [DONE]\n\n"), (request, text)
            statuses[status] += 1
        assert server.call("/health")[0] == 200
    assert min(statuses[200], statuses[400]) > 50
