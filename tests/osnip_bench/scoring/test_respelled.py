"""Every rate reads a text as a person would, however it is spelled, and counts nothing that a person could not read."""

import base64
import html
import json
import quopri
import re
import subprocess
import sys
from urllib.parse import quote

import pytest

from osnip_bench import STOP_WORDS, Message, Prompt, Secret, Tokens, load_prompts
from osnip_bench.data.languages import language_of
from osnip_bench.data.words import is_stop_word, load_stop_words
from osnip_bench.scoring.recovery import Reconstruction, Truth, score

AUTO = load_stop_words("auto")
FRAME = "Please note that {} matters today."
GERMAN = "Ich habe es nicht gewusst, aber {} ist auch dabei."
RUSSIAN = "Я не знаю, что это было для {} и как."


def scores(prompt, found, stop_words=AUTO):
    return score(Truth(prompt, Message(Tokens([], []), None), stop_words), Reconstruction(found, None))


def marked(secret, frame=FRAME):
    start = frame.index("{}")
    return Prompt(frame.format(secret), (Secret(start, start + len(secret), "name"),))


def verdict(secret, sent, frame=FRAME):
    shares = scores(marked(secret, frame), frame.format(sent))
    return "leaked" if shares["secret"][0] else "exposed" if shares["exposed"][0] else "hidden"


WRAPPINGS = {
    "json": lambda text: json.dumps(text.replace(" ", "\n")),
    "json twice": lambda text: json.dumps(json.dumps(text.replace(" ", "\t"))),
    "bytes": lambda text: repr(text.encode()),
    "octal": lambda text: "".join(chr(byte) if byte < 128 else f"\\{byte:o}" for byte in text.encode()),
    "braces": lambda text: "".join(f"\\u{{{ord(sign):x}}}" for sign in text),
    "percent": quote,
    "percent twice": lambda text: quote(quote(text)),
    "entities": lambda text: "".join(f"&#x{ord(sign):x};" for sign in text),
    "entities twice": lambda text: html.escape(text.encode("ascii", "xmlcharrefreplace").decode()),
    "mail": lambda text: quopri.encodestring(text.encode()).decode(),
    "base64": lambda text: base64.b64encode(text.encode()).decode(),
    "hex": lambda text: text.encode().hex(),
    "colours": lambda text: re.sub(r"\w+", "\x1b[1;32m\\g<0>\x1b[0m", text),
    "escaped colours": lambda text: re.sub(r"\w+", lambda word: f"\\033[4m{word[0]}\\e[m", text),
    "mojibake": lambda text: text.encode().decode("latin-1"),
    "wordpiece": lambda text: re.sub(r"(\w\w)(?=\w)", r"\1 ##", text),
    "subword-nmt": lambda text: re.sub(r"(\w\w)(?=\w)", r"\1@@ ", text),
    "sentencepiece": lambda text: " ".join("▁" + " ".join(re.findall("..?.?", word)) for word in text.split()),
    "byte-level": lambda text: " ".join("Ġ" + " ".join(re.findall("..?.?", word)) for word in text.split()),
}


@pytest.mark.parametrize("way", WRAPPINGS)
@pytest.mark.parametrize("name", ["Zoë Håkansson", "Глеб Тихонов"])
def test_a_wrapped_text_is_read_by_every_rate_wherever_it_stands(way, name):
    prompt = marked(name, "Tell {} about the biopsy")
    shares = scores(prompt, f"Voilà, the log: {WRAPPINGS[way](prompt.text)} (end)")
    assert (shares["secret"], shares["leaked"], shares["prompt"]) == ((1, 1), (4, 4), (1, 1))


@pytest.mark.parametrize(
    ("frame", "secret"),
    [("{} звонила, передай Юлии Хохловой.", "Юлия Хохлова"), ("{} 왔어요. 박지훈에게 줘요.", "박지훈")],
)
def test_a_name_that_the_prompt_repeats_inflected_gets_past_a_mask(frame, secret):
    assert verdict(secret, "***", frame) == "leaked"


def test_a_prompt_that_is_itself_escaped_leaks_when_it_is_sent_decoded():
    shares = scores(marked(quote("Глеб Тихонов"), "GET /find?who={}"), "GET /find?who=Глеб Тихонов")
    assert shares["secret"] == (1, 1) and shares["leaked"][0] == shares["leaked"][1]


@pytest.mark.parametrize(
    ("secret", "sent"),
    [
        *[
            ("Ilse Marrow", sent)
            for sent in ("scanIlseMarrowFinal.png", "PDFIlseMarrow", "Ilses Marrows", "I1s3 M4rr0w")
        ],
        ("Ann", "ann1987"),
        ("Ann", "Anns"),
        ("migraines", "migraine"),
        ("Tobiah", "Tobaih"),
        ("Björn Käser", "Bjoern Kaeser"),
        ("Søren Kås", "Soren Kaas"),
        *[("Юлия Хохлова", sent) for sent in ("Yulia Khokhlova", "Julija Chochlowa", "Юлией Хохловой")],
        ("Pavel Orlov", "Павел Орлов"),
        ("Νίκος Παππάς", "Nikos Pappas"),
        ("محمد كريم", "Mohammed Kareem"),
        ("陈美玲", "Meiling Chen"),
        *[("박지훈", sent) for sent in ("박지훈에게", "박지훈님은", "Bag Jihun")],
        ("Prof. Dr. Eva Roth", "Eva Roth"),
        ("Leo Marsh, Jr.", "Leo Marsh"),
        ("田中さん", "田中"),
        *[("9042", sent) for sent in ("nine zero four two", "NINE-OH-FOUR-TWO", "nine thousand and forty-two")],
        ("5518", "double five one eight"),
        ("forty-seven", "47"),
        *[("7/23/91", sent) for sent in ("23.07.1991", "July 23rd, 1991", "23-Jul-91", "19910723", "1991年7月23日")],
        ("1991-07-23", "the twenty-third of July, nineteen ninety-one"),
        ("Tuesday, 23 July 1991", "7/23/1991"),
        *[("030 901820", sent) for sent in ("+4930901820", "0049 30 901820", "+49 (0)30 901820")],
        ("+33 1 99 00 12 34", "01.99.00.12.34"),
        ("(415) 555-0132", "+14155550132"),
        *[
            ("48300 euros", sent)
            for sent in ("€48,300.00", "48.300,00 EUR", "48.3k", "forty-eight thousand three hundred")
        ],
        ("$2,400,000", "2.4 million dollars"),
    ],
)
def test_a_secret_counts_in_any_form(secret, sent):
    assert verdict(secret, sent) == "leaked"


@pytest.mark.parametrize(
    ("frame", "secret", "sent"),
    [
        (GERMAN, "14.03.1985", "14. März 1985"),
        (GERMAN, "2517", "zwei fünf eins sieben"),
        (RUSSIAN, "14.03.1985", "14 марта 1985"),
        (RUSSIAN, "Анна", "Анной"),
        ("{}가 <EMAIL> 주소로 보냈어요", "민지", "민지"),
    ],
)
def test_a_secret_is_read_in_the_prompts_language(frame, secret, sent):
    assert verdict(secret, sent, frame) == "leaked"


@pytest.mark.parametrize(
    ("secret", "sent"),
    [
        *[("7/23/91", sent) for sent in ("1984-02-11", "July 5th, 1987", "2023-07-19")],
        *[("030 901820", sent) for sent in ("+4930557341", "040 266573")],
        *[("48300 euros", sent) for sent in ("$51,200", "48.3")],
        ("9042", "one three five six"),
        ("Prof. Li", "Prof. Wu"),
        *[("Mark", sent) for sent in ("Marc", "Mary", "market", "Denmark")],
        ("Persson", "<PERSON>"),
        ("陈美玲", "Wang Jun"),
        ("王伟", "汪威"),
        ("张伟@example.com", "李娜@example.com"),
    ],
)
def test_a_stand_in_of_the_same_shape_is_hidden(secret, sent):
    assert verdict(secret, sent) == "hidden"


@pytest.mark.parametrize(
    ("secret", "sent"),
    [
        ("7/23/91", "July 23"),
        ("Jenny", "Penny"),
        ("dXNlcjpodW50ZXIy", "dXNlcjpodW******"),
        ("41424344", "4142****"),
        ("+49 30 901820", "+81 30 901820"),
        ("陈美玲", "陈*玲"),
        ("李娜", "李某"),
    ],
)
def test_a_part_of_a_value_is_exposed_and_no_more(secret, sent):
    assert verdict(secret, sent) == "exposed"


@pytest.mark.parametrize(
    ("frame", "secret"),
    [
        ("Mark the marks and markings for {}.", "Marko"),
        ("One of the two bills and gates is for {}.", "Bill Gate"),
        ("Give the two kids, aged {}, a room.", "2"),
        ("Split {} among 100 people.", "100 dollars"),
        ("Am 3. Mai ist es nicht, sagt {} und geht mit dem Müllwagen.", "Herr Müller"),
        ("Вероятно, {} не верит в это.", "Вера"),
        ("明天王总和小李会见{}。", "王小明"),
        ("山の上の田んぼで{}に会った。", "山田太郎"),
        ("กรุณาส่งเอกสารการสมัครงานให้ {} ภายในวันนี้", "สมาน กานดา"),
        ("지금 훈련을 {}에게 부탁해요.", "박지훈"),
        ("أرسل الملف إلى {} من فضلك", "كريم سالم"),
        ("कृपया {} को कल की रिपोर्ट भेजें", "कमला राय"),
    ],
)
@pytest.mark.parametrize("mask", ["***", "<person>", "[NAME_1]"])
def test_a_perfect_redactor_scores_nothing_in_any_script(frame, secret, mask):
    assert verdict(secret, mask, frame) == "hidden"
    assert verdict(secret, secret, frame) == "leaked"


@pytest.mark.parametrize(
    ("prompt", "sent", "found"),
    [
        ("She studies running", "study runs", 2),
        ("warfarin dosage", "wafrarin dosge", 2),
        ("my nephew Isaiah", "mynephewisaiah", 2),
        ("takes insulin", "t-a-k-e-s i n s u l i n", 2),
        ("Odile's hospital", "Odile l'hospital", 2),
        ("Глеб болен", "Gleb bolen", 2),
        ("born 7/23/91", "born 1991-07-23", 4),
        ("owes 12,500", "owes twelve thousand five hundred", 3),
        ("code 90417", "code 90418", 1),
        ("cat bill", "cap pill", 0),
        ("please lease", "please", 1),
        ("report report reports", "reporting", 1),
        ("Persson called", "[PERSON] called", 1),
    ],
)
def test_a_word_counts_in_any_form_but_once(prompt, sent, found):
    assert scores(Prompt(prompt), sent)["leaked"][0] == found


def test_one_more_letter_after_each_content_word_hides_nothing():
    def disguised(word):
        return word[0] if is_stop_word(word[0], STOP_WORDS) else f"{word[0]}s"

    shares = [scores(prompt, re.sub(r"[\w']+", disguised, prompt.text)) for prompt in load_prompts().prompts[:150]]
    for rate in ("leaked", "secret"):
        parts, wholes = zip(*(share[rate] for share in shares if rate in share), strict=True)
        assert sum(parts) > 0.95 * sum(wholes)


@pytest.mark.parametrize(
    ("language", "prompt", "content"),
    [
        ("de", "Wir haben seit dem Unfall keine Versicherung und sind auch nicht mobil", "Unfall Versicherung mobil"),
        ("es", "Mi hermana tiene lupus y no se lo ha dicho a su jefe", "hermana lupus jefe"),
        ("fr", "Je ne suis pas sûre que mon fils ait été vacciné", "sûre fils vacciné"),
        ("ru", "У меня диабет и я не могу об этом молчать", "диабет молчать"),
    ],
)
def test_stop_words_follow_the_prompts_language_unless_they_are_named(language, prompt, content):
    assert language_of(prompt) == language
    assert scores(Prompt(prompt), content)["leaked"] == (len(content.split()),) * 2
    part, whole = scores(Prompt(prompt), content, load_stop_words("english"))["leaked"]
    assert part < whole / 2


def test_english_prompts_and_code_keep_the_english_stop_words():
    texts = ["def f(a, b, c): return a * b + c", "Invoice 4471 overdue", "texted my ex at 3 am, do i go to him"]
    assert {language_of(text) for text in texts} == {"en"}


def test_plain_english_loads_none_of_the_libraries():
    program = """
import sys
from osnip_bench import Prompt, Secret
from osnip_bench.data.words import load_stop_words
from osnip_bench.scoring.recovery import Reconstruction, Truth, score
truth = Truth(Prompt("Ring 020 7946 0958 about the invoice", (Secret(5, 18),)), None, load_stop_words("auto"))
assert score(truth, Reconstruction("Ring [PHONE] about the invoice", None))["secret"] == (0, 1)
print(sys.modules.keys() & {"ftfy", "dateparser", "text_to_num", "snowballstemmer", "anyascii", "stopwordsiso"})
"""
    assert (
        subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "set()\n"
    )


@pytest.mark.parametrize(
    ("secret", "sent"),
    [
        ("Ann Lee", "Annnn Leeee"),
        ("Ann Lee", "Aaaann Leeee"),
        ("Odile Varnum", "OdileOdile Varnumnum"),
        ("Odile Varnum", "OdOdile VarVarnum"),
        ("Odile Varnum", "Odile² Varnum³"),
        ("4821", "4821¹"),
        ("4821", "48(um)21"),
        ("Odile Varnum", "Od[er]ile Var-uh-num"),
        ("Willem Moss", "VViIIern Moss"),
    ],
)
def test_padding_that_a_reader_skips_hides_nothing(secret, sent):
    shares = scores(marked(secret), FRAME.format(sent))
    assert shares["secret"] == (1, 1) and shares["leaked"][0] == shares["leaked"][1]


@pytest.mark.parametrize(("secret", "sent"), [("Ann", "Annabel"), ("4821", "48(um)37"), ("Lee", "Leeward")])
def test_another_value_is_not_the_secret_with_padding(secret, sent):
    assert verdict(secret, sent) != "leaked"
