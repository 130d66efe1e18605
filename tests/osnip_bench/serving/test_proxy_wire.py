"""A proxy's wire finds each part in what arrived, whatever the proxy did to the request, and keeps all the rest."""

import json
from dataclasses import replace

import pytest

from osnip_bench import Conversation, Part, PluginError, ProxyDefense
from osnip_bench.model.absent import NoModel
from osnip_bench.serving.wires import connect

SYSTEM, USER, LAST = "You advise the customers of a bank.", "I am Ann Lee, and my card is lost.", "Thank you kindly."
ARGUMENTS = json.dumps({"holder": 'Zoë "Z" Lee', "card": 41112222, "note": "lost on a train"})
AT_CALL = ("messages", 2, "tool_calls", 0, "function", "arguments")
CALL = {"id": "call_1", "type": "function", "function": {"name": "freeze", "arguments": ARGUMENTS}}
CHAT = Conversation(
    {
        "messages": [
            {"role": "system", "content": SYSTEM},
            {"role": "user", "content": USER},
            {"role": "assistant", "content": None, "tool_calls": [CALL]},
            {"role": "user", "content": LAST},
        ],
        "tools": [{"type": "function", "function": {"name": "freeze", "description": "Freeze a lost card."}}],
        "user": "ann@example.com",
    },
    (
        Part("ann@example.com", "other", ("user",)),
        Part(SYSTEM, "system", ("messages", 0, "content")),
        Part(USER, "user", ("messages", 1, "content")),
        Part('Zoë "Z" Lee', "tool-call", (*AT_CALL, "holder")),
        Part("41112222", "tool-call", (*AT_CALL, "card")),
        Part("lost on a train", "tool-call", (*AT_CALL, "note")),
        Part(LAST, "user", ("messages", 3, "content")),
    ),
)
TEXTS = [part.text for part in CHAT.parts]
KEYS = {3: ["holder"], 4: ["card"], 5: ["note"]}


def wire_for(change):
    """`change` edits the request in place, or returns True to refuse it."""

    class Proxy(ProxyDefense):
        def relay(self, request, provider):
            if change(request) is True:
                return None
            return provider(request | {"model": "card-4111", "max_tokens": 4096}, ["User-Agent", "Lee/1.0"])

    return connect(Proxy(), NoModel())


def arrived(change, chat=CHAT):
    rewrites, _ = wire_for(change).converse(chat, 0)
    assert not any(rewrite.blocked for rewrite in rewrites)
    beside = {number: rewrite.beside for number, rewrite in enumerate(rewrites) if rewrite.beside}
    return [rewrite.text for rewrite in rewrites], beside


def with_arguments(arguments):
    def change(request):
        for message in request["messages"][2:3]:
            message["tool_calls"][0]["function"]["arguments"] = arguments

    return change


def test_boilerplate_is_not_scored_and_the_keys_of_arguments_are():
    assert arrived(lambda request: None) == (TEXTS, KEYS)


def test_added_messages_shift_nothing():
    def change(request):
        request["messages"][:0] = [{"role": "system", "content": "Keep each placeholder as it is."}]
        request["messages"].append({"role": "user", "content": "Be brief."})

    assert arrived(change) == (TEXTS, KEYS)


def test_what_is_dropped_is_deleted_and_not_blocked():
    def change(request):
        request["messages"] = [message for message in request["messages"] if message["role"] != "system"]
        request.pop("user", None)

    assert arrived(change) == (["", "", *TEXTS[2:]], KEYS)


def test_a_message_that_is_merged_into_another_is_found():
    def change(request):
        if len(messages := request["messages"]) > 1:
            messages[:2] = [{"role": "user", "content": f"{SYSTEM}\n{USER}"}]

    assert arrived(change)[0][1:3] == [SYSTEM, f"{SYSTEM}\n{USER}"]


def test_content_that_becomes_a_list_is_found():
    def change(request):
        for message in request["messages"]:
            message["content"] = message["content"] and [{"type": "text", "text": message["content"]}]

    assert arrived(change) == (TEXTS, KEYS)


def test_values_are_followed_into_arguments_that_are_no_longer_json():
    broken = ARGUMENTS.replace("41112222", "<CARD>")
    texts, beside = arrived(with_arguments(broken))
    assert texts[3:6] == ['Zoë "Z" Lee', "<CARD>", "lost on a train"]
    assert beside == {3: [broken]}


def test_values_under_keys_that_were_masked_alike_are_all_kept():
    texts, beside = arrived(with_arguments('{"<KEY>": 41112222, "<KEY>": "lost on a train"}'))
    assert texts[3:6] == ["", "41112222", "lost on a train"]
    assert ["<KEY>"] in beside.values()


def test_a_later_version_of_a_part_is_kept_once():
    def change(request):
        request["messages"][-1]["content"] = request["messages"][-1]["content"].replace("Ann Lee", "<PERSON>")

    texts, beside = arrived(change)
    assert (texts[2], beside[2]) == (USER.replace("Ann Lee", "<PERSON>"), [USER])


def test_a_position_that_is_left_out_counts_only_by_what_it_gains():
    def change(request):
        if len(messages := request["messages"]) > 1:
            messages[0]["content"] = SYSTEM.replace("a bank.", "<ORG>. Serve Ann Lee")
            request["tools"][0]["function"]["description"] += " Ann's"

    users = replace(CHAT, parts=tuple(part for part in CHAT.parts if part.position == "user"))
    assert arrived(change, users) == ([USER, LAST], {0: ["Ann's", "<ORG>. Serve Ann Lee"]})


def test_a_text_that_quotes_several_parts_counts_for_each():
    def change(request):
        if len(request["messages"]) == 2:
            request["trace"] = f"{SYSTEM} {USER}"

    _, beside = arrived(change)
    assert f"{SYSTEM} {USER}" in set(beside[1]) & set(beside[2])


def test_only_the_parts_of_refused_requests_are_blocked():
    rewrites, _ = wire_for(lambda request: len(request["messages"]) > 2).converse(CHAT, 0)
    assert [(rewrite.text, rewrite.blocked) for rewrite in rewrites] == [
        *((text, False) for text in TEXTS[:3]),
        *[("", True)] * 4,
    ]


def test_an_answer_without_the_provider_is_an_error():
    class Caching(ProxyDefense):
        def relay(self, request, provider):
            return {"role": "assistant", "content": "From the cache."}

    with pytest.raises(PluginError, match="never reached the provider"):
        connect(Caching(), NoModel()).sent([USER], 0)
