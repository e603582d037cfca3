"""Tool calls and reasoning, in each form that models write them."""

import json
import re

import mpk
import pytest
from conftest import END, TEMPLATE, edit_json, finished, speaker, write_model, write_tokenizer
from mpk._forms import Forms
from mpk._message import Splitter, join_deltas
from mpk._prompt import PromptIds
from mpk._tokenizer import Tokenizer
from mpk._tools import find_tools

ADD = {"name": "add", "parameters": {"properties": {"a": {"enum": [1, 2]}}, "required": ["a"]}}
ADD["parameters"] |= {"additionalProperties": False}
TOOLS = [{"type": "function", "function": ADD}, {"type": "function", "function": {"name": "now"}}]
ONE, NOW = ("add", {"a": 1}), ("now", {})
CALL = '{"name": "add", "arguments": {"a": 1}}'
HERMES = f"<tool_call>\n{CALL}\n</tool_call>"

# What the chat template of each form has in it, and the form's special tokens.
FORMS = {
    "hermes": ("<tool_call> </think>", []),
    "hermes tokens": ("<tool_call>", ["<tool_call>", "</tool_call>", "<think>", "</think>"]),
    "xml": ("<tool_call> <function= <parameter=", []),
    "llama": ('<|start_header_id|> "parameters"', ["<|python_tag|>"]),
    "mistral": ("[TOOL_CALLS]", ["[TOOL_CALLS]"]),
    "mistral named": ("[TOOL_CALLS] [ARGS]", ["[TOOL_CALLS]", "[ARGS]"]),
    "granite": ("<|tool_call|>", ["<|tool_call|>"]),
    "phi": ("<|tool|> <|/tool|>", ["<|tool_call|>", "<|/tool_call|>"]),
    "gemma": (
        "<|tool_call> <tool_call|> <|channel>thought",
        ["<|tool_call>", "<tool_call|>", "<|channel>", "<channel|>", '<|"|>'],
    ),
    "harmony": (
        "<|channel|>analysis<|message|> <|call|>",
        ["<|channel|>", "<|message|>", "<|start|>", "<|end|>", "<|constrain|>", "<|call|>"],
    ),
    "unknown": ("", []),
}
ANALYSIS = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"


def template_of(form):
    return f"{{# {FORMS[form][0]} #}}{{% for t in tools or [] %}}{{{{ t.function.name }}}};" + (
        "{% endfor %}" + TEMPLATE
    )


def summary(message):
    functions = [call["function"] for call in message.get("tool_calls", [])]
    calls = [(function["name"], json.loads(function["arguments"])) for function in functions]
    return message.get("reasoning_content", ""), message["content"], calls


def splitter_for(folder, form, **config):
    write_tokenizer(folder, FORMS[form][1], FORMS[form][1], template_of(form))
    edit_json(folder / "tokenizer_config.json", **config)
    forms, tools = Forms(Tokenizer(folder)), find_tools({"tools": TOOLS})
    return lambda: Splitter(forms.choose(PromptIds(), tools, False), tools)


def split(splitter, text, size):
    deltas = [splitter.add(text[at : at + size], False) for at in range(0, len(text), size)]
    return summary(join_deltas([*deltas, splitter.add("", True)]))


@pytest.mark.parametrize(
    ("form", "text", "expected"),
    [
        ("hermes", " Plain <b>text\n", ("", " Plain <b>text\n", [])),
        ("hermes", "<think>\nA\n\nB\n</think>\n\nYes, <think>", ("A\n\nB", "Yes, <think>", [])),
        ("hermes", "<think>Cut sh", ("Cut sh", "", [])),
        ("hermes", f"<think>{HERMES}</think>", (HERMES, "", [])),
        ("hermes", f"One moment.\n{HERMES}\n{HERMES}\n", ("", "One moment.", [ONE, ONE])),
        ("hermes", f"<tool_call>{CALL}", ("", None, [ONE])),
        ("hermes", f'<tool_call>{{"name": </tool_call>{HERMES}', ("", '{"name":', [ONE])),
        ("hermes", '<tool_call>{"name": "now"}</tool_call>', ("", None, [NOW])),
        (
            "xml",
            "<tool_call>\n<function=add>\n<parameter=b>\n x\n</parameter></function></tool_call>",
            ("", None, [("add", {"b": " x"})]),
        ),
        ("llama", '{"name": "add", "parameters": {"a": 1}}', ("", None, [ONE])),
        ("llama", '<|python_tag|>{"name": "now", "parameters": {}}', ("", None, [NOW])),
        ("llama", '{"name": "Ann"}', ("", '{"name": "Ann"}', [])),
        ("llama", f"Write {CALL}", ("", f"Write {CALL}", [])),
        ("mistral", f"[TOOL_CALLS] [{CALL}, {CALL}]", ("", None, [ONE, ONE])),
        (
            "mistral named",
            'Wait.[TOOL_CALLS]add[ARGS]{"a": 1}[TOOL_CALLS]now[CALL_ID]a1b2c3d4e[ARGS]{}',
            ("", "Wait.", [ONE, NOW]),
        ),
        ("granite", f"<|tool_call|>[{CALL}, {CALL}]", ("", None, [ONE, ONE])),
        ("phi", f"<|tool_call|>[{CALL}]<|/tool_call|>", ("", None, [ONE])),
        ("gemma", "<|channel>thought\nHm.\n<channel|>Yes", ("Hm.", "Yes", [])),
        (
            "gemma",
            '<|tool_call>call:a.b{c:<|"|>x:"y"<|"|>,d:[1]}<tool_call|>'
            "<|tool_call>call:now{}<tool_call|>",
            ("", None, [("a.b", {"c": 'x:"y"', "d": [1]}), NOW]),
        ),
        ("harmony", f"{ANALYSIS}<|channel|>final<|message|>Go to=x", ("Hm.", "Go to=x", [])),
        ("harmony", "<|channel|>final <|constrain|>json<|message|>{}", ("", "{}", [])),
        (
            "harmony",
            f"{ANALYSIS}<|channel|>commentary to=functions.add <|constrain|>json"
            '<|message|>{"a":1}',
            ("Hm.", None, [ONE]),
        ),
        (
            "harmony",
            "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant"
            " to=functions.now<|channel|>commentary json<|message|>{}<|call|>",
            ("", "Wait.", [NOW]),
        ),
    ],
)
def test_a_text_splits_in_one_way_however_it_comes(tmp_path, form, text, expected):
    new = splitter_for(tmp_path, form)
    for size in (1, 2, 3, 7, 1000):
        assert split(new(), text, size) == expected


def test_xml_arguments_get_their_types_after_a_thought_that_the_prompt_opened(tmp_path):
    specials = FORMS["hermes tokens"][1]
    write_tokenizer(tmp_path, specials, specials, template_of("xml"))
    arguments = {"string": "12", "integer": 12, "number": 0.5, "boolean": True}
    arguments |= {"array": [1, "a"], "object": {"b": None}}
    schema = {"properties": {name: {"type": name} for name in arguments}}
    tools = find_tools(
        {"tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}]}
    )
    prompt = PromptIds()
    prompt.text = "Hi<think>\n"
    form = Forms(Tokenizer(tmp_path)).choose(prompt, tools, False)
    spelled = {name: json.dumps(value) for name, value in arguments.items()}
    spelled |= {"string": "12", "boolean": "True"}
    body = "".join(f"<parameter={name}>\n{text}\n</parameter>\n" for name, text in spelled.items())
    call = f"<tool_call>\n<function=f>\n{body}</function>\n</tool_call>"
    for size in (1, 5, 1000):
        parts = split(Splitter(form, tools), f"Hm.\n</think>\n\nSo.\n\n{call}\n{call}", size)
        assert parts == ("Hm.", "So.", [("f", arguments)] * 2)


def test_a_long_reply_keeps_the_parser_small(tmp_path):
    new = splitter_for(tmp_path, "hermes")
    thought, content = "a </thin <" * 3000, "<think> <tool_ b" * 2000
    for size in (3, 7):
        splitter = new()
        text = f"<think>{thought}</think>{content}{HERMES}"
        assert split(splitter, text, size) == (thought, content, [ONE])
        assert len(splitter._parser._buffer) < 5000


def test_a_models_own_response_template_comes_first(tmp_path):
    fields = {"thinking": {"open": "((", "close": "))"}, "content": {}}
    fields["tool_calls"] = {"open": "[[", "close": "]]", "content": "json", "repeats": True}
    new = splitter_for(
        tmp_path, "hermes", response_template={"start_anchor": ">", "fields": fields}
    )
    assert split(new(), f"((Hm))So[[{CALL}]]", 3) == ("Hm", "So", [ONE])
    assert split(new(), "So[[{bad]] on", 1) == ("", "So{bad] on", [])


def test_special_tokens_mark_the_parts_and_a_message_goes_back_into_a_prompt(tmp_path):
    words = ["<think>", "Hm.", "</think>", "So.", "<tool_call>", CALL, "</tool_call>"]
    calls = "{{ messages[1].tool_calls[0].function.arguments.a if messages[1] }}"
    llm = speaker(tmp_path, words, FORMS["hermes tokens"][1], calls + template_of("hermes tokens"))
    reply = llm.stream("Hi", tools=TOOLS)
    deltas = list(reply.messages())
    [call] = [call for delta in deltas for call in delta.tool_calls]
    assert re.fullmatch("[0-9A-Za-z]{9}", call.id)
    function = {"name": "add", "arguments": '{"a": 1}'}
    assert reply.message == {
        "role": "assistant",
        "content": "".join(delta.content for delta in deltas),
        "reasoning_content": "".join(delta.reasoning for delta in deltas),
        "tool_calls": [{"id": call.id, "type": "function", "function": function}],
    }
    assert summary(reply.message) == ("Hm.", "So.", [ONE])
    prompt = llm.encode([{"role": "user", "content": "Hi"}, reply.message], tools=TOOLS)
    assert llm.tokenizer.decode(prompt) == "1add;now;Hi<turn>So.<end>"
    for settings in ({}, {"tools": TOOLS, "tool_choice": "none"}):
        assert summary(finished(llm, "Hi", **settings).message) == ("Hm.", f"So.{CALL}", [])
    assert summary(finished(llm, "Hi", stop=".S").message) == ("Hm", "", [])


@pytest.mark.parametrize("specials", [[], ["<think>", "</think>"]])
def test_a_prompt_may_open_the_reasoning_and_a_constraint_then_waits_for_its_end(
    tmp_path, specials
):
    ending = "</think>" if specials else "Hm</think>"
    llm = speaker(tmp_path, ["<think>", "So", ending, "y", "?"], specials)
    prompt = llm.encode("<think>", raw=True)
    thought = "So" if specials else "SoHm"
    assert summary(finished(llm, prompt).message) == (thought, "y?", [])
    reply = finished(llm, prompt, choice=["y", "n"])
    assert summary(reply.message) == (thought, "y", [])


def babbler_with(folder, form):
    specials = FORMS[form][1] if form else []
    write_model(folder, vocabulary=258 + len(specials))
    write_tokenizer(folder, specials, specials, template_of(form) if form else TEMPLATE)
    edit_json(folder / "config.json", eos_token_id=END)
    return mpk.LLM(folder, batch=4, context=1024)


@pytest.mark.parametrize("form", [*FORMS, None])
def test_a_call_can_be_forced_from_a_model_that_babbles(tmp_path, form):
    llm = babbler_with(tmp_path, form)
    no_thought = [llm.encode("<think>", raw=True)[-1:] if form == "hermes tokens" else [*b"<th"]]
    if form == "gemma":
        no_thought = [llm.encode("<|channel>", raw=True)[-1:]]
    if form == "harmony":
        no_thought = [llm.encode("<|channel|>a", raw=True)[-2:]]
    settings = {"tools": TOOLS, "temperature": 1, "seed": 0, "bad_words": no_thought}

    def calls(**more):
        replies = llm.stream_all(["Hi"] * 4, **settings, **more)
        messages = [list(reply) and summary(reply.message) for reply in replies]
        assert {message[:2] for message in messages} == {("", None)}
        return [message[2] for message in messages]

    assert calls(tool_choice={"type": "function", "function": {"name": "now"}}) == [[NOW]] * 4
    made = calls(tool_choice="required", parallel_tool_calls=False)
    assert all(call in (ONE, NOW, ("add", {"a": 2})) for [call] in made)
    if form not in ("mistral", "granite", "phi"):  # A list cannot be read until it ends.
        endless = {"tool_choice": "required", "logit_bias": {END: -50}, "max_new": 200}
        many = summary(finished(llm, "Hi", **settings, **endless).message)[2]
        assert len(many) == 1 if form in ("llama", "harmony") else len(many) > 1


@pytest.mark.parametrize("form", ["hermes", "hermes tokens"])
def test_a_strict_tool_holds_a_call_that_the_model_chooses_to_make(tmp_path, form):
    wrong = CALL.replace("1}}", "")
    words = ["So.", "<tool_call>", wrong, "3", "}}\n", "</tool_call>"]
    llm = speaker(tmp_path, words, FORMS[form][1], template_of(form))
    assert summary(finished(llm, "Hi", tools=TOOLS).message)[2] == [("add", {"a": 3})]
    bias = {ord("1"): 0.5, END: 0.25}
    reply = finished(llm, "Hi", tools=[ADD | {"strict": True}], logit_bias=bias, max_new=99)
    assert summary(reply.message)[1:] == ("So.", [ONE])


@pytest.mark.parametrize("more", [{}, {"additionalProperties": True}, {"required": ["z"]}])
def test_a_call_invents_no_argument_unless_its_schema_asks_for_more(tmp_path, more):
    tool = {"name": "f", "parameters": {"properties": {"a": {"const": 1}}, **more}}
    settings = {"tool_choice": "required", "logit_bias": {ord('"'): 2, ord("z"): 1}, "max_new": 48}
    text = speaker(tmp_path, ["!"]).generate("Hi", tools=[tool], **settings)
    assert text.startswith("<tool_call>")
    assert bool(re.search(r'"arguments": \{"(?!a": 1\})', text)) == bool(more), text


@pytest.mark.parametrize("form", ["hermes", "llama"])
def test_tools_leave_room_for_an_answer(tmp_path, form):
    llm = speaker(tmp_path, [*"12!"], FORMS[form][1], template_of(form))
    assert llm.generate("Hi", tools=TOOLS, parallel_tool_calls=False) == "12!"
    assert llm.generate("Hi", tools=TOOLS, regex=r"\d\d") == "12"


def test_a_template_that_knows_no_tools_gets_them_in_its_messages(parrot):
    def twice(number: int):
        """Doubles a number.

        Args:
            number: What to double.
        """

    llm = mpk.LLM(parrot, context=64)
    call = {"function": {"name": "add", "arguments": '{"a": 1}'}}
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": [call]}]
    text = llm.tokenizer.decode(llm.encode(messages, tools=[twice]))
    assert '{"name": "twice", "description": "Doubles a number."' in text
    assert text.endswith(f"Hi<turn>{HERMES}<end>")


def test_a_constraint_holds_only_the_final_channel(tmp_path):
    words = ["<|channel|>", "analysis", "<|message|>", "Hm.", "<|end|>", "<|start|>", "assistant"]
    llm = speaker(tmp_path, words, FORMS["harmony"][1], template_of("harmony"))
    once = [llm.encode("assistant<|channel|>analysis", raw=True)[-3:]]
    reply = finished(llm, "Hi", choice=["y"], bad_words=once)
    assert summary(reply.message) == ("Hm.", "y", [])


@pytest.mark.parametrize(
    ("signs", "expected"),
    [
        ("", f"So.{HERMES};user::<tool_response>\n2\n</tool_response>\n<tool_response>\n3"),
        ("tools <|tool_call|>", f"So.<|tool_call|>[{CALL}];tool::2;tool::3;"),
        ("<|tool|> <|/tool|> tools", 'system:[{"name": "now"}]:;user::Hi;assistant:Hm.:So.<|tool'),
        ("tools <|channel|> <|call|> message.content and message.thinking", "assistant::So.;"),
    ],
)
def test_earlier_calls_reach_each_kind_of_template(tmp_path, signs, expected):
    each = "{{ m.role }}:{{ m['tool' + 's'] }}{{ m['thinking'] }}:{{ m.content }};"
    llm = speaker(
        tmp_path, ["y"], [], f"{{# {signs} #}}{{% for m in messages %}}{each}{{% endfor %}}"
    )
    call = {"function": {"name": "add", "arguments": '{"a": 1}'}}
    messages = [{"role": "user", "content": "Hi"}]
    messages += [{"role": "assistant", "tool_calls": [call], "reasoning_content": "Hm."}]
    messages[1]["content"] = "So."
    messages += [{"role": "tool", "content": text} for text in "23"]
    assert expected in llm.tokenizer.decode(llm.encode(messages, tools=TOOLS[1:]))


def test_bad_tools_name_their_cause(tmp_path):
    llm = babbler_with(tmp_path, "unknown")
    for settings, message in [
        ({"tools": TOOLS}, "cannot tell how this model writes a tool call"),
        ({"tools": [{"type": "web_search"}]}, "must be a function with a name"),
        ({"tools": [{"name": 'a"b'}]}, "a tool's name has"),
        ({"tools": [ADD, ADD]}, "two tools are named add"),
        ({"tools": [{"name": "a", "parameters": 3}]}, "must be a JSON schema"),
        ({"tool_choice": "required"}, "tool_choice must be"),
        ({"tools": TOOLS, "tool_choice": {"function": {"name": "sub"}}}, "tool_choice must be"),
    ]:
        with pytest.raises(mpk.InputError, match=message):
            llm.stream("Hi", **settings)
    broken = {"role": "assistant", "tool_calls": [{"function": {"name": "a", "arguments": "{"}}]}
    with pytest.raises(mpk.InputError, match="arguments in JSON"):
        llm.stream([broken])


def test_encoded_ids_that_grow_are_read_as_they_now_end(tmp_path):
    llm = speaker(tmp_path, ["<think>", "So", "</think>", "y"])
    ids = llm.encode("Hi")
    ids += llm.encode("<think>", raw=True)
    message = finished(llm, ids).message
    assert (message["reasoning_content"], message["content"]) == ("So", "y")
