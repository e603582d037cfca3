"""Drafters, through LLM, the command and the server."""

import mpk
import pytest
from conftest import edit_json, finished, write_drafter
from servers import serving, wait_until

ENDLESS = {"raw": True, "max_new": 30}
SIZES = {"batch": 1, "context": 128}


@pytest.fixture
def drafter(parrot, tmp_path):
    return write_drafter(tmp_path / "drafter", parrot)


def test_each_drafter_gives_the_same_text_and_reports_what_was_accepted(parrot, drafter):
    for draft in (None, "lookup", "none", drafter):
        with mpk.LLM(parrot, draft=draft, **SIZES) as llm:
            reply = finished(llm, "a", **ENDLESS)
            assert reply.text == "bca" * 10
            assert reply.drafted_tokens >= reply.accepted_tokens >= (0 if draft == "none" else 15)
            assert (reply.drafted_tokens == 0) == (draft == "none")
            wait_until(lambda llm=llm: llm.stats().running == 0)
            assert llm.stats().accepted_tokens == reply.accepted_tokens


def test_a_saved_plan_needs_its_drafter_again(parrot, drafter, tmp_path):
    plan = tmp_path / "model.plan"
    mpk.LLM(parrot, draft=drafter, **SIZES).save_plan(plan)
    assert finished(mpk.LLM(parrot, plan=plan, draft=drafter), "a", **ENDLESS).accepted_tokens > 15
    with pytest.raises(mpk.InputError, match="give that one's folder too"):
        mpk.LLM(parrot, plan=plan)
    with pytest.raises(mpk.InputError, match='not with the drafter "none"'):
        mpk.LLM(parrot, plan=plan, draft="none")


def test_the_command_takes_a_drafter_and_refuses_one_of_another_model(parrot, drafter, command):
    status, out, err = command("generate", parrot, "Hi", "--draft", drafter, "--context=128")
    assert (status, out) == (0, "中文😀!\n")
    assert "from drafts" in err
    edit_json(drafter / "config.json", num_target_layers=36)
    status, _, err = command("generate", parrot, "Hi", "--draft", drafter)
    assert status == 2
    assert "made for another model" in err
    with pytest.raises(mpk.InputError, match=r"the drafter: \./absent is not a folder"):
        mpk.LLM(parrot, draft="./absent")


def test_the_server_reports_what_was_accepted(parrot, drafter):
    with serving(parrot, "--draft", drafter, "--batch=1", "--context=128") as server:
        details = server.complete("a", max_tokens=16, temperature=0).usage.draft_tokens_details
        assert details == {"drafted_tokens": 14, "accepted_tokens": 14}
        wait_until(lambda: server.metric("drafted_tokens_total") == 14)
        assert server.metric("accepted_tokens_total") == 14
