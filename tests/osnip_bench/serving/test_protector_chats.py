"""A protector's chats."""

import pytest

from osnip_bench import InputError, Protector, TextDefense

SURROGATE, SECRET = "surrogate:tagger=none", bytes(range(32))
TEXT = "Mail Dr. Okafor at okafor@corp.org"


def test_a_chat_keeps_its_stand_ins_and_restores_them_with_no_model():
    chat = Protector(SURROGATE, model="absent/model").chat()
    name = chat.protect(TEXT).split()[2]
    assert name != "Okafor" and chat.protect('{"to": "okafor"}', "tool-result") == f'{{"to": "{name.lower()}"}}'
    assert chat.restore(f"I wrote to {name}.") == "I wrote to Okafor."
    assert "Okafor" not in Protector(SURROGATE, model="absent/model")(TEXT)


def test_a_name_and_the_secret_decide_a_chat():
    def sent(name, secret=SECRET):
        return Protector(SURROGATE, secret=secret).chat(name).protect(TEXT)

    assert sent("a") == sent("a")
    assert len({sent("a"), sent("b"), sent("a", bytes(32)), sent(None), sent(None)}) == 5


class Counting(TextDefense):
    uses_model = False

    def rewrite(self, text, key):
        return f"{key.fingerprint} {key.generator().integers(2**62)}"

    def rewrite_turn(self, text, key, turn):
        turn.state["texts"] = turn.state.get("texts", 0) + 1
        return f"{self.rewrite(text, key)} {turn.position} {turn.state['texts']}"

    def finish(self, answer, request):
        return f"{answer} {request.prompt} {request.turn.state['texts']}"


def test_any_defense_gets_each_text_once_with_one_secret_and_noise_of_its_own():
    chat = Protector(Counting()).chat()
    first, second, again = (chat.protect(*turn).split() for turn in [("a", "system"), ("b",), ("a", "system")])
    assert first == again and first[0] == second[0] and first[1] != second[1]
    assert (first[2:], second[2:], chat.restore("so")) == (["system", "1"], ["user", "2"], "so a 2")


def test_bad_input_names_its_cause(tiny_model):
    with pytest.raises(InputError, match="sends vectors"):
        Protector("gaussian", tiny_model).chat()
    chat = Protector(SURROGATE).chat()
    with pytest.raises(InputError, match="no position 'tool'"):
        chat.protect("a", "tool")
    with pytest.raises(InputError, match="one text to restore, not a NoneType"):
        chat.restore(None)
    with pytest.raises(InputError, match="name is a text"):
        Protector(SURROGATE).chat(7)
