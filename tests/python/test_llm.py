import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mpk
import numpy as np
import pytest
from conftest import END, TURN, edit_json, finished
from safetensors.numpy import load_file, save_file

ANSWER = "中文😀!"


@pytest.fixture(scope="module")
def llm(parrot):
    return mpk.LLM(parrot, batch=2, context=1 << 17)


@pytest.fixture(scope="module")
def other(babbler):
    return mpk.LLM(babbler, batch=2, context=256, cache=256)


def tokens(llm, prompt, **settings):
    return finished(llm, prompt, **{"max_new": 12} | settings).tokens


def wait_until_idle(llm):
    deadline = time.monotonic() + 5
    while (stats := llm.stats()).running or stats.waiting:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_stream_never_splits_a_character(llm):
    reply = llm.stream("Hi")
    assert "".join(reply) == reply.text == ANSWER
    assert (reply.finish, len(reply.tokens)) == ("eos", 12)
    for count in range(1, 12):
        whole = ANSWER.encode()[:count].decode(errors="ignore")
        assert llm.generate("Hi", max_new=count) == whole


def test_chat_and_raw_text(llm):
    assert llm.chat([{"role": "user", "content": "a"}]) == ANSWER
    assert llm.generate("a", raw=True, max_new=5) == "bcabc"
    assert llm.generate("中", raw=True) == ANSWER[1:]


def test_messages_are_one_prompt_and_a_late_reader_still_gets_the_rate(llm):
    assert llm.generate([{"role": "user", "content": "a"}], seed=np.int64(3)) == ANSWER
    reply = llm.stream("Hi")
    llm.generate("Hi")
    assert "".join(reply) == ANSWER
    assert reply.tokens_per_second > 0


def test_a_fork_gets_an_error_and_a_daemon_thread_does_not_spoil_the_exit(parrot):
    script = """
import mpk, os, sys, threading
llm = mpk.LLM(sys.argv[1], device="cpu", context=1 << 16)
if os.fork() == 0:
    try:
        llm.generate("Hi")
    except mpk.RunError as error:
        print(error, flush=True)
    del llm
    os._exit(0)
os.wait()
reply = llm.stream("a", raw=True, max_new=60_000)
threading.Thread(target=list, args=[reply], daemon=True).start()
llm.generate("Hi")
"""
    output = subprocess.check_output([sys.executable, "-c", script, parrot], text=True, timeout=120)
    assert "does not survive a fork" in output


def test_more_prompts_than_the_batch_or_the_cache_holds(llm, other):
    assert llm.generate(list("abcab"), raw=True, max_new=2) == ["bc", "ca", "ab", "bc", "ca"]
    assert llm.generate([]) == []
    prompts = ["one", "two", "three"]
    alone = [other.generate(prompt, max_new=150, repeatable=True) for prompt in prompts]
    assert len(set(alone)) == 3
    assert other.generate(prompts, max_new=150, repeatable=True) == alone


def test_a_dict_is_no_list_of_prompts(llm):
    with pytest.raises(mpk.InputError, match="a list of messages"):
        llm.generate({"role": "user", "content": "Hi"})
    with pytest.raises(mpk.InputError, match="takes a list of prompts"):
        llm.stream_all("Hi")


def test_token_ids_are_a_prompt(llm):
    assert llm.encode("Hi") == [*b"Hi", TURN]
    assert llm.generate(llm.encode("Hi")) == llm.generate([np.int64(TURN)]) == ANSWER
    assert llm.generate(np.array([TURN])) == ANSWER
    assert llm.generate([[*b"a"], "b"], raw=True, max_new=2) == ["bc", "ca"]
    assert llm.generate([*ANSWER.encode()[:4]]) == ANSWER[1:]


def test_a_final_message_can_be_continued(llm):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "中文"}]
    assert llm.encode(messages)[-1] == END
    assert llm.chat(messages, continue_final=True) == "😀!"


def test_messages_may_have_openais_form(llm):
    parts = [{"type": "text", "text": "a"}, {"type": "refusal", "refusal": "b"}]
    messages = [{"role": "assistant", "content": None}, {"role": "user", "content": parts}]
    assert llm.encode(messages) == [END, *b"ab", TURN]


def test_each_prompt_of_a_call_has_its_own_seed(other):
    settings = {"temperature": 2, "max_new": 8, "repeatable": True}
    alone = [other.generate("Hi", seed=seed, **settings) for seed in (5, 6)]
    assert other.generate(["Hi", "Hi"], seed=5, **settings) == alone
    assert alone[0] != alone[1]


def test_the_settings_that_end_a_reply(llm):
    reply = finished(llm, "a", raw=True, stop_tokens=[ord("c")])
    assert (reply.text, reply.tokens, reply.finish) == ("b", [*b"bc"], "eos")
    reply = finished(llm, "Hi", ignore_eos=True, max_new=14, keep_special_tokens=True)
    assert (len(reply.tokens), reply.finish) == (14, "length")
    assert reply.text.startswith(ANSWER + "<end>")
    assert END not in tokens(llm, "Hi", min_new=14, max_new=14)


def test_penalties_and_biases_reach_the_model(llm):
    for settings in ({"presence_penalty": 1e3}, {"frequency_penalty": 1e3}):
        assert len(set(tokens(llm, "a", raw=True, ignore_eos=True, **settings))) == 12
    assert tokens(llm, "Hi", logit_bias={7: 1e3}) == [7] * 12
    assert 7 not in tokens(llm, "Hi", logit_bias={7: 1e3}, suppress_tokens=[7])


def test_logprobs_of_a_reply_are_those_of_the_same_text_as_a_prompt(other):
    reply = finished(other, "Hi", max_new=6, logprobs=2)
    assert [entry.token for entry in reply.logprobs] == reply.tokens
    assert all(e.top[0] == (e.token, e.logprob) and len(e.top) == 2 for e in reply.logprobs)
    prompt = other.encode("Hi") + reply.tokens
    scored = finished(other, prompt, max_new=0, prompt_logprobs=0)
    assert (scored.tokens, scored.finish) == ([], "length")
    assert [entry.token for entry in scored.prompt_logprobs] == prompt[1:]
    assert [entry.logprob for entry in scored.prompt_logprobs[2:]] == pytest.approx(
        [entry.logprob for entry in reply.logprobs], abs=0.03
    )


def test_a_reply_has_its_counts_and_times(llm):
    first, second = (finished(llm, "x" * 200, cache_salt="one") for _ in range(2))
    stranger = finished(llm, "x" * 200, cache_salt="two")
    assert (first.prompt_tokens, first.cached_tokens, stranger.cached_tokens) == (201, 0, 0)
    assert 192 <= second.cached_tokens <= 200
    assert 0 <= first.queue_seconds < first.first_token_seconds


def test_a_whole_batch_runs_by_default_and_a_small_cache_cuts_the_reply(parrot):
    llm = mpk.LLM(parrot)
    assert (llm.batch, llm.vocabulary) == (8, 258)
    replies = llm.stream_all(["a"] * 8, raw=True)
    for reply in replies[::-1]:
        next(reply)
    assert llm.stats().running == 8
    small = mpk.LLM(parrot, batch=1, cache=64)
    reply = finished(small, "a", raw=True)
    assert (small.context, len(reply.tokens), reply.finish) == (64, 64, "length")


def test_nan_ends_its_own_reply_alone(parrot, tmp_path):
    folder = shutil.copytree(parrot, tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    weights["model.embed_tokens.weight"][ord("~")] = np.nan
    save_file(weights, folder / "model.safetensors")
    llm = mpk.LLM(folder, batch=2, context=512)
    healthy, broken = llm.stream_all(["a", "~a"], raw=True, max_new=300)
    with pytest.raises(mpk.RunError):
        list(broken)
    assert "".join(healthy) == "bca" * 100


def test_a_saved_plan_brings_its_capacity(other, babbler, tmp_path, command):
    plan = tmp_path / "model.mpk"
    other.save_plan(plan)
    llm = mpk.LLM(babbler, plan=plan)
    assert (llm.batch, llm.context) == (2, 256)
    assert tokens(llm, "Hi") == tokens(other, "Hi")
    printed = command("generate", babbler, "Hi", "--plan", plan, "--max-new", 5)[1]
    assert printed == other.generate("Hi", max_new=5) + "\n"
    with pytest.raises(mpk.InputError, match="a plan has its context built in"):
        mpk.LLM(babbler, plan=plan, context=128)


def test_a_reply_keeps_its_model_open_until_that_is_closed(parrot):
    assert "".join(mpk.LLM(parrot, context=64).stream("Hi")) == ANSWER
    with mpk.LLM(parrot, context=1 << 16) as llm:
        reply = llm.stream("a", raw=True, max_new=60_000)
        next(reply)
    with pytest.raises(mpk.RunError, match="closed"):
        list(reply)
    with pytest.raises(mpk.RunError, match="closed"):
        llm.generate("Hi")


def test_async_replies_share_a_loop_and_need_no_thread(llm):
    async def read(prompt):
        pieces = [piece async for piece in llm.stream(prompt, raw=True, max_new=6)]
        return "".join(pieces), threading.active_count()

    async def main():
        deltas = [delta async for delta in llm.stream("Hi").amessages()]
        assert "".join(delta.content for delta in deltas) == ANSWER
        return await asyncio.gather(*map(read, "abcab"))

    texts = ["bcabca", "cabcab", "abcabc", "bcabca", "cabcab"]
    for _ in range(2):
        assert asyncio.run(main()) == [(text, threading.active_count()) for text in texts]


def test_a_second_task_that_reads_a_reply_is_refused(llm):
    async def main():
        reply = llm.stream("Hi")
        return await asyncio.gather(anext(reply, None), anext(reply, None))

    with pytest.raises(mpk.InputError, match="another task"):
        asyncio.run(main())


@pytest.mark.parametrize("end", ["cancel", "close"])
def test_an_async_reply_that_waits_its_turn_can_be_ended(llm, end):
    async def main():
        *running, waiting = llm.stream_all(["a"] * 3, raw=True, max_new=60_000)
        task = asyncio.ensure_future(anext(waiting, None))
        await anext(running[0])
        task.cancel() if end == "cancel" else waiting.close()
        done, _ = await asyncio.wait([task], timeout=5)
        assert done
        return waiting

    assert asyncio.run(main()).tokens == []
    wait_until_idle(llm)


@pytest.mark.parametrize("place", ["Reply", "read_all"])
def test_an_interrupt_just_after_the_submission_leaves_no_reply_running(llm, monkeypatch, place):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(mpk._llm, place, interrupt)
    with pytest.raises(KeyboardInterrupt) as kept:
        llm.generate(["a"] * 5, raw=True, max_new=60_000)
    wait_until_idle(llm)
    assert kept.traceback


def test_a_continued_prompt_gives_what_a_fresh_one_does(other):
    start = next(p for p in "abcdefgh" if tokens(other, p, raw=True, max_new=1)[0] < 128)
    prompt = start + other.generate(start, raw=True, max_new=1) + " and more"
    continued = tokens(other, prompt, raw=True)
    assert tokens(other, "else", raw=True) != continued
    assert tokens(other, prompt, raw=True) == continued


def test_defaults_come_from_the_generation_config(babbler, other, tmp_path):
    folder = shutil.copytree(babbler, tmp_path / "model")
    config = {"do_sample": True, "temperature": 3.0, "top_k": 9, "max_new_tokens": 20}
    (folder / "generation_config.json").write_text("\ufeff" + json.dumps(config))
    llm = mpk.LLM(folder, batch=2, context=256, cache=256)
    sampled = tokens(llm, "Hi", seed=1, max_new=None)
    assert sampled == tokens(other, "Hi", seed=1, temperature=3, top_k=9, max_new=20)
    assert tokens(llm, "Hi") != tokens(llm, "Hi")
    assert tokens(llm, "Hi", temperature=0) == tokens(other, "Hi") != sampled[:12]


def test_quantize_changes_the_weights(babbler, other):
    narrow = mpk.LLM(babbler, quantize="mxfp4", batch=1, context=256)
    assert tokens(narrow, "Hi", max_new=60) != tokens(other, "Hi", max_new=60)
    with pytest.raises(mpk.InputError, match="int3"):
        mpk.LLM(babbler, quantize="int3")


def test_an_fp8_cache_changes_the_log_probabilities_a_little(babbler, other):
    narrow = mpk.LLM(babbler, kv_cache_dtype="fp8", batch=1, context=256)
    scores = []
    for llm in (narrow, other):
        reply = llm.stream("Hi", max_new=1, prompt_logprobs=0)
        list(reply)
        scores.append([entry.logprob for entry in reply.prompt_logprobs])
    assert scores[0] != scores[1]
    assert scores[0] == pytest.approx(scores[1], rel=2**-4)
    with pytest.raises(mpk.InputError, match="int8"):
        mpk.LLM(babbler, kv_cache_dtype="int8")


def test_an_f16_checkpoint_that_overflows_runs_in_bf16(parrot, tmp_path, command):
    folder = shutil.copytree(parrot, tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    for name in ("gate", "up"):
        weights[f"model.layers.0.mlp.{name}_proj.weight"] += 1000 * np.eye(128, dtype=np.float32)
    weights = {name: value.astype(np.float16) for name, value in weights.items()}
    save_file(weights, folder / "model.safetensors")
    for dtype in ("bf16", mpk.bf16):
        assert (
            mpk.LLM(folder, dtype=dtype, batch=1, context=64).generate("Hi", max_new=20) == ANSWER
        )
    arguments = "generate", folder, "Hi", "--max-new", 20
    assert command(*arguments, "--dtype", "bf16")[1] == ANSWER + "\n"
    assert command(*arguments)[1] != ANSWER + "\n"
    with pytest.raises(mpk.InputError, match="bf16 or f16"):
        mpk.LLM(folder, dtype=mpk.i32)


def test_a_family_file_runs_an_architecture_that_does_not_ship(parrot, tmp_path, command):
    folder = shutil.copytree(parrot, tmp_path / "model")
    edit_json(folder / "config.json", model_type="mine", architectures=["MineForCausalLM"])
    with pytest.raises(mpk.InputError, match="not supported"):
        mpk.LLM(folder)
    family = tmp_path / "mine.json"
    shutil.copy(Path(mpk.__file__).parent / "graphs/families/llama.json", family)
    edit_json(family, name="mine", architectures={"MineForCausalLM": "mine"})
    assert mpk.LLM(folder, family=family, batch=1, context=64).generate("Hi", max_new=20) == ANSWER
    assert command("generate", folder, "Hi", "--family", family)[:2] == (0, ANSWER + "\n")


def test_ctrl_c_stops_a_reply_while_other_threads_run(llm):
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    reply = llm.stream("a", raw=True, max_new=1 << 17)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        list(reply)
    assert reply.finish is None
    assert list(reply) == []
    wait_until_idle(llm)
    assert llm.generate("Hi") == ANSWER


def test_a_dropped_or_unread_stream_blocks_nothing(llm):
    for _ in llm.stream("a", raw=True, max_new=1 << 17):
        break
    wait_until_idle(llm)
    unread = llm.stream("b", raw=True, max_new=3)
    assert llm.generate("Hi") == ANSWER
    assert "".join(unread) == "cab"


def test_threads_share_a_model_and_models_share_a_process(llm, other):
    def ask_other():
        # Its weights are random, so sharing a step could tip a near tie.
        return other.generate("Hi", max_new=9, repeatable=True)

    expected = ask_other()

    def work(index):
        time.sleep(index % 3 / 1000)
        return llm.generate("Hi") if index % 2 else ask_other()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(16))) == [expected, ANSWER] * 8


@pytest.mark.parametrize(
    ("prompt", "settings", "message"),
    [
        ("x" * 300, {}, "past the context limit"),
        ("", {"raw": True}, "the prompt is empty"),
        ("\udcff", {}, "not valid Unicode"),
        ([3.5], {}, "a text or a list of messages or of token ids"),
        (b"Hi", {}, "a text or a list of messages or of token ids"),
        ([3, 258], {}, "token 258, outside the vocabulary"),
        ([-1], {}, "token -1, outside the vocabulary"),
        ([], {}, "the prompt is empty"),
        ([{"role": "user", "content": [{"type": "image_url"}]}], {}, "content must be text"),
        ("Hi", {"template": {"chat_template": "x"}}, "chat_template is not one"),
        ("Hi", {"template": 3}, "template is of a wrong type"),
        ("Hi", {"logit_bias": {"3": 1}}, "logit_bias is of a wrong type"),
        ("Hi", {"suppress_tokens": "ab"}, "suppress_tokens is of a wrong type"),
        ("Hi", {"suppress_tokens": [258]}, "suppress_tokens has token 258, outside"),
        ("Hi", {"seed": 1.5}, "seed is of a wrong type"),
        ("Hi", {"ignore_eos": "no"}, "ignore_eos is of a wrong type"),
        ("Hi", {"stop": ""}, "a stop string has 1 to 1000 characters"),
        ("Hi", {"stop": ["a"] * 65}, "the limit is 64"),
        ("Hi", {"logprobs": 21}, "logprobs"),
        ("Hi", {"logprobs": False}, "logprobs is of a wrong type"),
        ([{"role": "user", "content": "Hi"}], {"raw": True}, "raw continues a text"),
        (np.ones(2), {}, "a text or a list of messages or of token ids"),
        ("Hi", {"regex": "a"}, "the model has none"),
        ("Hi", {"temperature": -1}, "temperature must be from 0 to 1e"),
        ("Hi", {"temperature": 3e38}, "temperature must be from 0 to 1e"),
        ("Hi", {"repetition_penalty": 1e-45}, "repetition_penalty must be from 1e-12"),
        ("Hi", {"repetition_penalty": 3e38}, "repetition_penalty must be from 1e-12"),
        ("Hi", {"presence_penalty": -3e38}, "presence_penalty must be from -1e"),
        ("Hi", {"frequency_penalty": -3e38}, "frequency_penalty must be from -1e"),
        ("Hi", {"logit_bias": {3: 3e38}}, "logit_bias must be from -inf to 1e"),
        ("Hi", {"max_new": 1 << 40}, "max_new is of a wrong type or size"),
        ("Hi", {"max_tokens": 3}, "unknown setting max_tokens"),
    ],
)
def test_a_bad_request_names_its_cause(other, prompt, settings, message):
    with pytest.raises(mpk.InputError, match=message):
        other.generate(["fine", prompt], **settings)


@pytest.mark.parametrize("temperature", [0, 1e-45, 1e12])
def test_the_most_extreme_settings_still_choose(other, temperature):
    settings = {"repetition_penalty": 1e-12, "presence_penalty": -1e12, "frequency_penalty": -1e12}
    settings |= {"logit_bias": {ord("a"): 1e12}, "temperature": temperature}
    assert other.generate("a", raw=True, max_new=5, **settings) == "aaaaa"


def test_a_bad_folder_names_its_cause(babbler, tmp_path):
    with pytest.raises(mpk.InputError, match="is not a folder"):
        mpk.LLM(tmp_path / "model")
    folder = shutil.copytree(babbler, tmp_path / "model")
    (folder / "tokenizer.json").unlink()
    with pytest.raises(mpk.InputError, match="has no tokenizer"):
        mpk.LLM(folder, device="cpu")


def test_logprobs_and_stats_show_their_fields(babbler):
    llm = mpk.LLM(babbler, batch=1, context=64, cache=64)
    assert repr(llm.stats()).startswith("Stats(running=0, waiting=0, pages=1, used_pages=0, ")
    [entry] = finished(llm, "a", max_new=1, logprobs=2).logprobs
    assert repr(entry) == f"Logprobs(token={entry.token}, logprob={entry.logprob}, top={entry.top})"
