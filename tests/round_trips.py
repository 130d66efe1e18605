"""Conversations built by hand, and their way to a server that echoes and back."""

from osnip_bench import Conversation, Part


def chat(*texts, roles=("user", "assistant")):
    messages = [{"role": roles[place % len(roles)], "content": text} for place, text in enumerate(texts)]
    parts = [Part(text, messages[place]["role"], ("messages", place, "content")) for place, text in enumerate(texts)]
    return Conversation({"messages": messages}, tuple(parts))


def echo(request):
    return {"role": "assistant", "content": " | ".join(message["content"] for message in request["messages"])}


def round_trip(wire, asked, answer=None):
    """Return the server's answer, which is by default all that it got, and the answer that the user sees."""
    exchange = wire.exchange(asked, 0, (lambda _: {"content": answer}) if answer else echo, False)
    return exchange.raw["content"], exchange.final["content"]
