import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from osnip_bench.data.prompts import Prompt, Secret
from osnip_bench.data.secret_patterns import with_patterns

FILLER = "a1B2" * 6  # keys are put together here, so that no scanner takes this file for a leak
SECRETS = [
    ("email", "ann.o'lee+x@mail.example.co.uk"),
    ("email", "zoë@example.org"),
    ("email", "иван.петров@почта.рф"),
    ("email", "νίκος@παράδειγμα.ελ"),
    ("email", "राम@उदाहरण.भारत"),
    ("email", "ann＠example．org"),
    ("email", "ann.lee%40example.org"),
    ("email", "ann%2540example.org"),
    ("email", "zo%C3%AB%40example.org"),
    ("email", r"zo\u00eb\u0040example.org"),
    ("email", r"zo\xc3\xab@example.org"),
    ("email", r"\ud801\udc28nn@example.org"),
    ("card", "５５５５　５５５５　５５５５　４４４４"),
    ("card", "٥٥٥٥٥٥٥٥٥٥٥٥٤٤٤٤"),
    ("card", "5555–5555–5555–4444"),
    ("card", "5555%205555%205555%204444"),
    ("card", "5555\u200b5555\u200b5555\u200b4444"),
    ("phone", "०२० ७९४६ ०९५८"),
    ("phone", "０３ー５５５０ー０１３２"),
    ("phone", "〇三-五五五〇-〇一三二"),
    ("phone", "%2B44%2020%207946%200958"),
    ("phone", "+44 (0)20 7946 0958"),
    ("phone", "(415) 555-0132"),
    ("phone", "1-800-555-0199"),
    ("phone", "(212) 555 0187"),
    ("phone", "212 555 0187"),
    ("phone", "212-555-0187 ext. 44"),
    ("phone", "0044 20 7946 0958"),
    ("card", "501800000009"),
    ("phone", "01 99 00 12 34"),
    ("phone", "020 7946 0958"),
    ("card", "4111 1111 1111 1111"),
    ("card", "5555555555554444"),
    ("card", "3782-822463-10005"),
    ("account", "GB82 WEST 1234 5698 7654 32"),
    ("account", "DE89370400440532013000"),
    ("account", "078-05-1120"),
    ("key", f"sk-proj-{FILLER}"),
    ("key", f"ghp_{FILLER}"),
    ("key", "AKIA" + "X" * 16),
    ("key", f"eyJ{FILLER}.{FILLER}.{FILLER}"),
]


def found(text, *marks):
    return [(secret.type, text[secret.start : secret.end]) for secret in with_patterns(Prompt(text, marks)).secrets]


@pytest.mark.parametrize("secret", SECRETS)
@pytest.mark.parametrize("sentence", ["{}", "Use {} for now.", "It is <{}>.", "It is {}.", "请用{}谢谢", r"a:\n{}\tb"])
def test_a_secret_is_marked_exactly(secret, sentence):
    assert found(sentence.format(secret[1])) == [secret]


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.lists(st.sampled_from(SECRETS), max_size=5), st.sampled_from([", ", " or ", "\n"]))
def test_neighbours_do_not_disturb_each_other(secrets, gap):
    assert found(gap.join(text for _, text in secrets)) == secrets


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("My account number is 12345678.", ("account", "12345678")),
        ("Call me at 5550132, please", ("phone", "5550132")),
        (f'OPENAI_API_KEY="{FILLER}"', ("key", FILLER)),
        (f'{{"appSecret": "{FILLER}"}}', ("key", FILLER)),
        (rf"{{\"authToken\": \"{FILLER}\"}}", ("key", FILLER)),
        ("redis://cache:Tulip-77x@db.example.org/0", ("key", "Tulip-77x")),
        ("DB_PASSWORD=Tulip-77x", ("key", "Tulip-77x")),
        ("連絡は山田@例え.jpまで", ("email", "山田@例え.jp")),
        ("ann@example.org로 보내", ("email", "ann@example.org")),
        ("Up 5%5555555555554444", ("card", "5555555555554444")),
        ("Card 4111 1111 1111 1111 737", ("card", "4111 1111 1111 1111")),
        ("7,078-05-1120,9", ("account", "078-05-1120")),
        ("7,5555555555554444,9", ("card", "5555555555554444")),
        ("7,212-555-0187,9", ("phone", "212-555-0187")),
        ("In 2024 4111 1111 1111 1111", ("card", "4111 1111 1111 1111")),
    ],
)
def test_what_lies_around_a_number_decides(text, secret):
    assert found(text) == [secret]


@pytest.mark.parametrize(
    "text",
    [
        "4111 1111 1111 1112 and GB83 WEST 1234 5698 7654 32",
        "On 2024-02-01, 01.02.2024 10:30 or 01/02/24 1030, pay 1,234,567.89 or 100 200 3000",
        "Pi is 3.4111111111111111, at 192.168.100.1000; 3+4 = 7; ISBN 978-0-306-40615-7",
        "Order 2125550187 of 2024-02-01 10 units, from 201.255.50.187",
        r"redis://cache:${PASS}@db/0, password = read_it(), C:\new\x, 100%ff, \ud800",
        "@ann, my account is locked. sk-learn-is-a-nice-library. The token is_not_a_secret_at_all",
    ],
)
def test_lookalikes_are_left(text):
    assert found(text) == []


def test_the_files_own_marks_stay_and_are_not_doubled_within_a_type():
    text = "Ann: a@example.org, b@example.org"
    expected = [("name", "Ann"), ("EMAIL", "a@example.org"), ("email", "b@example.org")]
    assert found(text, Secret(0, 3, "name"), Secret(5, 18, "EMAIL")) == expected
