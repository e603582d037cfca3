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
from conftest import edit_json
from safetensors.numpy import load_file, save_file

ANSWER = "中文😀!"


@pytest.fixture(scope="module")
def llm(parrot):
    return mpk.LLM(parrot, batch=2, context=1 << 17)


@pytest.fixture(scope="module")
def other(babbler):
    return mpk.LLM(babbler, batch=2, context=256, cache=256)


def tokens(llm, prompt, **settings):
    reply = llm.stream(prompt, **{"max_new": 12} | settings)
    list(reply)
    return reply.tokens


def test_a_stream_never_splits_a_character(llm):
    reply = llm.stream("Hi")
    assert "".join(reply) == reply.text == ANSWER
    assert (reply.finish, len(reply.tokens)) == ("eos", 12)
    for count in range(1, 12):
        whole = ANSWER.encode()[:count].decode(errors="ignore")
        assert llm.generate("Hi", max_new=count) == whole
    decoder = mpk._text.Decoder(llm._tokenizer.decode, [])
    pieces = [decoder.add([byte], False) for byte in ANSWER.encode()]
    assert [piece for piece in pieces if piece] == list(ANSWER)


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
    alone = [other.generate(prompt, max_new=150) for prompt in prompts]
    assert len(set(alone)) == 3
    assert other.generate(prompts, max_new=150) == alone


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
    with pytest.raises(mpk.InputError, match="int4"):
        mpk.LLM(babbler, quantize="int4")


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
    # That reply had reserved the whole cache, so this one needs it to have ended.
    assert llm.generate("Hi") == ANSWER


def test_a_dropped_or_unread_stream_blocks_nothing(llm):
    for _ in llm.stream("a", raw=True, max_new=1 << 17):
        break
    unread = llm.stream("b", raw=True, max_new=3)
    assert llm.generate("Hi") == ANSWER
    assert "".join(unread) == "cab"


def test_threads_share_a_model_and_models_share_a_process(llm, other):
    expected = other.generate("Hi", max_new=9)

    def work(index):
        time.sleep(index % 3 / 1000)
        return llm.generate("Hi") if index % 2 else other.generate("Hi", max_new=9)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(16))) == [expected, ANSWER] * 8


@pytest.mark.parametrize(
    ("prompt", "settings", "message"),
    [
        ("x" * 300, {}, "past the context limit"),
        ("", {"raw": True}, "the prompt is empty"),
        ("\udcff", {}, "not valid Unicode"),
        ([3], {}, "a text or a list of messages"),
        ("Hi", {"temperature": -1}, "temperature must be 0 or more"),
        ("Hi", {"max_new": 1 << 40}, "wrong type or size"),
        ("Hi", {"max_tokens": 3}, "unknown setting max_tokens"),
    ],
)
def test_a_bad_request_names_its_cause(other, prompt, settings, message):
    with pytest.raises(mpk.InputError, match=message):
        other.generate(["fine", prompt], **settings)


def test_a_bad_folder_names_its_cause(babbler, tmp_path):
    with pytest.raises(mpk.InputError, match="is not a folder"):
        mpk.LLM(tmp_path / "model")
    folder = shutil.copytree(babbler, tmp_path / "model")
    (folder / "tokenizer.json").unlink()
    with pytest.raises(mpk.InputError, match="has no tokenizer"):
        mpk.LLM(folder, device="cpu")
