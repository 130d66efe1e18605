import json

import pytest

from osnip_bench import InputError, load_prompts


def facts_of(path, content):
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    prompts = load_prompts(path)
    assert not prompts.flags
    return [prompt.facts for prompt in prompts.prompts]


def test_facts_are_a_list_or_one_sentence_in_any_format(tmp_path):
    assert facts_of(tmp_path / "a.jsonl", {"text": "Hi", "facts": ["Is ill.", "Is ill.", "Owes."]}) == [
        ("Is ill.", "Owes.")
    ]
    table = 'text,Facts\nOne,"[""Is ill."", ""Owes.""]"\nTwo,"Is ill, and owes."\nThree,\n'
    assert facts_of(tmp_path / "a.csv", table) == [("Is ill.", "Owes."), ("Is ill, and owes.",), ()]


def test_a_conversations_facts_go_with_its_first_turn_and_a_messages_with_its_own(tmp_path):
    messages = [{"role": "user", "content": "One"}, {"role": "user", "content": "Two", "facts": ["Owes."]}]
    assert facts_of(tmp_path / "a.jsonl", {"messages": messages, "facts": ["Is ill."]}) == [("Is ill.",), ("Owes.",)]


@pytest.mark.parametrize("facts", [[{"fact": "Is ill."}], '["Is ill."'])
def test_facts_that_are_no_sentences_are_refused(tmp_path, facts):
    with pytest.raises(InputError, match=r"line 1.*fact"):
        facts_of(tmp_path / "a.jsonl", {"text": "Hi", "facts": facts})


def test_facts_change_no_id(tmp_path):
    contents = []
    for row in ({"text": "Hi"}, {"text": "Hi", "facts": ["Is ill."]}):
        (tmp_path / "a.jsonl").write_text(json.dumps(row))
        contents.append(load_prompts(tmp_path / "a.jsonl").description)
    assert contents[0] == contents[1]
