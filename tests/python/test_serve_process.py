"""Who may call the server, its limits, and how requests and the process end."""

import asyncio
import json
import signal
import socket
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import mpk
import openai
import pytest
from mpk._tokenizer import Tokenizer
from mpk.serve.app import make_app
from servers import serving, wait_until

BENCH = Path(__file__).parents[2] / "tools/bench"
PAGE = "http://localhost:3000"
SHORT = {"prompt": "a", "max_tokens": 2}
ENDLESS = {"prompt": "a"}
SIZES = "--batch=1", "--context=131072", "--cache=131072"


@pytest.fixture(scope="module")
def server(parrot):
    with serving(parrot, *SIZES, "--queue=1", "--allow-host=Box.test") as server:
        yield server


@pytest.fixture(scope="module")
def locked(parrot):
    with serving(parrot, *SIZES, f"--allow-origin={PAGE}", key="secret") as server:
        yield server


def refusal(server, *arguments, **keywords):
    status, text = server.call(*arguments, **keywords)
    assert json.loads(text)["error"].keys() == {"message", "type", "param", "code"}
    return status


def test_a_key_guards_all_but_the_health(locked):
    assert locked.complete("a", max_tokens=2).choices[0].text == "bc"
    with pytest.raises(openai.AuthenticationError):
        locked.client.with_options(api_key="secret2").models.list()
    for value in ("", "secret", "Basic secret", "Bearer é"):
        header = {"authorization": value}
        assert refusal(locked, "/v1/completions", SHORT, header) == 401
        assert refusal(locked, "/metrics", None, header) == 401
        assert locked.call("/health", None, header)[0] == 200
    assert locked.call("/v1/models", None, {"host": "any.test"})[0] == 200


def test_a_page_cannot_call_it_unasked(server, locked):
    for origin in (PAGE, "null", server.url):
        assert refusal(server, "/v1/completions", SHORT, {"origin": origin}) == 403
    for host in ("rebound.test", "localhost.rebound.test", "127.0.0.1.rebound.test", "[", ""):
        assert refusal(server, "/v1/models", None, {"host": host}) == 403
    for host in ("localhost:1", "[::1]:80", "box.test"):
        assert server.call("/v1/models", None, {"host": host})[0] == 200
    for kind in ("text/plain", "text/plain; application/json", ""):
        assert refusal(server, "/v1/completions", SHORT, {"content-type": kind}) == 415
    assert refusal(locked, "/v1/completions", SHORT, {"origin": "http://localhost:3001"}) == 403


def test_an_allowed_page_gets_cors(locked):
    asks = {"access-control-request-method": "POST", "authorization": ""}
    asks["access-control-request-headers"] = "authorization, content-type"
    for method, body, headers in (("OPTIONS", None, asks), ("POST", SHORT, {})):
        headers["origin"] = PAGE
        with closing(locked.send("/v1/completions", body, headers, method)) as connection:
            response = connection.getresponse()
        assert (response.status, response.headers["access-control-allow-origin"]) == (200, PAGE)


def test_no_url_is_fetched(server):
    with socket.create_server(("127.0.0.1", 0)) as bait:
        url = f"http://127.0.0.1:{bait.getsockname()[1]}/x"
        image = {"type": "image_url", "image_url": {"url": url}}
        with pytest.raises(openai.BadRequestError, match="image_url"):
            server.chat([{"role": "user", "content": [image]}])
        with pytest.raises(openai.BadRequestError):
            server.chat(extra={"structured_outputs": {"json": {"$ref": url}}})
        bait.setblocking(False)
        with pytest.raises(BlockingIOError):
            bait.accept()


def test_a_malformed_request_gets_an_error_in_openais_form(server):
    deep = b'{"prompt": "a", "user": %b}' % (b"[" * 100_000 + b"]" * 100_000)
    for body in (b"", b"[]", b"{", b"{}", b'{"prompt": "\xff"}', b'{"prompt": "\\ud800"}', deep):
        assert refusal(server, "/v1/completions", body) == 400
    assert refusal(server, "/v1/embeddings", SHORT) == 404
    assert "/v1/completions" in server.call("/completions", SHORT)[1]
    assert refusal(server, "/v1/completions") == 405


def test_a_large_body_is_refused(server):
    most = json.dumps(SHORT).encode().ljust(4 << 20)
    assert server.call("/v1/completions", most)[0] == 200
    assert refusal(server, "/v1/completions", iter([most, b" "])) == 413
    # The answer does not wait for the body.
    assert refusal(server, "/v1/completions", b"", {"content-length": len(most) + 1}) == 413


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_refuses_until_clients_leave(server, stream):
    left = server.metric('requests_total{status="499"}')
    connections = [server.send("/v1/completions", ENDLESS | {"stream": stream}) for _ in range(2)]
    wait_until(lambda: server.metric("replies_running") == server.metric("replies_waiting") == 1)
    with pytest.raises(openai.RateLimitError) as error:
        server.complete("a")
    assert error.value.response.headers["retry-after"] == "1"
    assert refusal(server, "/v1/completions", SHORT | {"n": 3}) == 400
    before = server.metric("generated_tokens_total")
    for connection in connections:
        connection.close()
    wait_until(lambda: server.metric("replies_running") + server.metric("replies_waiting") == 0)
    assert server.metric("generated_tokens_total") - before < 50_000
    assert server.metric("cache_pages_used") == 0
    assert server.metric('requests_total{status="499"}') == left + 2
    assert len(server.complete("a", max_tokens=2, n=2).choices) == 2


async def post(app, body, on_end=None):
    """The status, with no socket between. `on_end` runs as the last bytes are sent."""
    scope = {"type": "http", "method": "POST", "path": "/v1/completions"}
    scope["headers"] = [(b"content-type", b"application/json")]
    received, sent = asyncio.Queue(), []
    received.put_nowait({"type": "http.request", "body": json.dumps(body).encode()})

    async def send(message):
        sent.append(message)
        if on_end and "status" not in message and not message.get("more_body"):
            await on_end()

    await app(scope, received.get, send)
    return sent[0]["status"]


def test_only_a_short_plain_request_that_is_alone_starts_on_the_event_loop(parrot, monkeypatch):
    app = make_app(mpk.LLM(parrot, batch=2, context=64), "model", queue=0)
    on_loop, encode = [], Tokenizer.encode_raw

    def noted(tokenizer, text):
        on_loop.append(threading.current_thread() is threading.main_thread())
        return encode(tokenizer, text)

    async def requests():
        await asyncio.gather(post(app, SHORT), post(app, SHORT))
        for more in ({"prompt": "a" * 5000}, {"n": 2}, {"structured_outputs": {"regex": "b"}}, {}):
            await post(app, SHORT | more)

    monkeypatch.setattr(Tokenizer, "encode_raw", noted)
    asyncio.run(requests())
    assert on_loop == [True, False, False, False, False, True]


def test_a_prompt_that_is_slow_to_tokenise_holds_up_no_other_request(parrot, monkeypatch):
    app = make_app(mpk.LLM(parrot, batch=2, context=64), "model", queue=0)
    started, released, encode = threading.Event(), threading.Event(), Tokenizer.encode_raw

    def held(tokenizer, text):
        if len(text) > 1:
            started.set()
            assert released.wait(60)
        return encode(tokenizer, text)

    async def both():
        slow = asyncio.create_task(post(app, SHORT | {"prompt": "slow" * 2000}))
        await asyncio.to_thread(started.wait, 60)
        assert [await post(app, SHORT) for _ in range(10)] == [200] * 10
        assert not slow.done()
        released.set()
        assert await slow == 400

    monkeypatch.setattr(Tokenizer, "encode_raw", held)
    asyncio.run(both())


def test_a_prompt_far_past_the_context_is_refused(server):
    assert refusal(server, "/v1/completions", {"prompt": "ab " * 400_000}) == 400


@pytest.mark.parametrize("stream", [False, True])
def test_a_request_has_left_its_place_before_its_last_bytes_go(parrot, stream):
    app = make_app(mpk.LLM(parrot, batch=1, context=64), "model", queue=0)
    body, statuses = SHORT | {"stream": stream}, []

    async def again():
        statuses.append(await post(app, body))

    statuses.append(asyncio.run(post(app, body, again)))
    assert statuses == [200, 200]


def test_the_metrics_count_a_request(server):
    added = {
        'requests_total{status="200"}': 1,
        "prompt_tokens_total": 3,
        "generated_tokens_total": 5,
        "queue_seconds_count": 1,
        "first_token_seconds_count": 1,
    }
    before = {name: server.metric(name) for name in added}
    server.complete("abc", max_tokens=5)
    assert {name: server.metric(name) - before[name] for name in added} == added


def test_sigterm_finishes_a_request_and_gives_up_on_an_endless_one(parrot):
    def is_closed():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port)) != 0

    with serving(parrot, *SIZES, "--batch=2", "--drain=3") as server:
        body = json.dumps(SHORT).encode()
        begun = server.send("/v1/completions", body[:-1], {"content-length": len(body)})
        endless = server.complete("a", stream=True)
        server.process.send_signal(signal.SIGTERM)
        wait_until(is_closed)
        with closing(begun):
            begun.send(body[-1:])
            assert json.load(begun.getresponse())["choices"][0]["text"] == "bc"
        with pytest.raises(openai.APIError, match="shutting down"):
            list(endless)
        assert server.process.wait(30) == 0


def test_bad_flags_are_refused_before_the_model_loads(command, server, monkeypatch):
    monkeypatch.delenv("MPK_API_KEY", raising=False)
    for flags, message in {
        ("--host=0.0.0.0",): "give --api-key or --no-api-key",
        ("--api-key=",): "not empty",
        ("--api-key=k", "--no-api-key"): "contradicts",
        (f"--port={server.port}",): "in use",
        ("--port=65536",): "from 0 to 65535",
    }.items():
        status, _, err = command("serve", "/no/model", *flags)
        assert status == 2
        assert message in err


def test_a_small_soak():
    arguments = BENCH / "serve_soak.py", "--tiny", "--requests=120"
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_missing_package_names_the_extra(command, monkeypatch):
    monkeypatch.delitem(sys.modules, "mpk.serve.command", raising=False)
    monkeypatch.setitem(sys.modules, "starlette.middleware.cors", None)
    status, _, err = command("serve", "/no/model")
    assert status == 2
    assert "mpk[serve]" in err
