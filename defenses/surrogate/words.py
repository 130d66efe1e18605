"""The words that patterns and stand-ins know."""

from functools import cache
from importlib import import_module
from typing import Any

import regex
import stopwordsiso

from osnip_bench import STOP_WORDS


def _split(words: str) -> list[str]:
    return words.split()


MONTHS = [
    _split("january february march april may june july august september october november december"),
    _split("jan feb mar apr may jun jul aug sep oct nov dec"),
    _split("jan feb mar apr may jun jul aug sept oct nov dec"),
    _split("januar februar märz april mai juni juli august september oktober november dezember"),
    _split("janvier février mars avril mai juin juillet août septembre octobre novembre décembre"),
    _split("enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre"),
    _split("janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro"),
    _split("gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre"),
    _split("januari februari maart april mei juni juli augustus september oktober november december"),
    _split("stycznia lutego marca kwietnia maja czerwca lipca sierpnia września października listopada grudnia"),
    _split("января февраля марта апреля мая июня июля августа сентября октября ноября декабря"),
]
STREETS = _split("street road avenue lane drive boulevard terrace crescent court place square close way")
SHORT_STREETS = _split("st rd ave blvd ln dr ct pl hwy pkwy")
LEGAL_FORMS = _split("inc ltd llc llp plc corp gmbh ag bv srl pty")
INSTITUTIONS = _split(
    "group partners holdings associates company corporation industries services solutions systems ventures labs"
    " bank hospital clinic university college school academy institute foundation insurance union center centre"
)
DIGITS = _split("one two three four five six seven eight nine zero oh")
TEENS = _split("ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen")
ORDINALS = _split(
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth fourteenth fifteenth"
    " sixteenth seventeenth eighteenth nineteenth twentieth thirtieth"
)
TENS = _split("twenty thirty forty fifty sixty seventy eighty ninety")

FAMILIES = {
    "address": [
        (STREETS, 7),
        (SHORT_STREETS, 4),
        (_split("apartment suite unit flat apt room floor"), 4),
        (_split("north south east west"), 4),
        (_split("rue allée impasse chemin quai"), 5),
        (_split("calle avenida paseo plaza camino rua"), 5),
        (_split("via viale piazza corso"), 4),
    ],
    "organization": [(LEGAL_FORMS, 5), (INSTITUTIONS, 4)],
    "number": [(DIGITS, 9), (TEENS, 10), (TENS, 8), (ORDINALS, 9), (_split("thousand million billion"), 3)],
}
"""Such a word says what a value is, so another of its family takes its place: one of the first so many."""
JOINERS = frozenset(_split("of the and for at dot de del la le les des du da das do dos di der den van von box po"))
"""These stay within a longer value."""
TITLES = _split("mr mrs ms miss mx dr prof sir dame herr frau mme mlle monsieur madame sr sra señor señora dott")

_SOFTWARE = """python java javascript typescript rust golang ruby php swift kotlin sql html css json xml yaml csv pdf
api http https tcp udp dns linux unix windows macos ios android ubuntu debian docker kubernetes git react vue angular
django flask node numpy pandas pytorch tensorflow excel powerpoint outlook chrome firefox safari postgres postgresql
mysql sqlite redis mongodb bash powershell markdown latex wifi bluetooth internet ai iphone ipad gmail whatsapp"""
_REGIONS = """earth mars moon sun europe asia africa america north_america south_america oceania us usa uk eu england
scotland wales britain great_britain united_states russia korea south_korea iran vietnam syria english french german
spanish dutch greek latin hindi chinese japanese italian russian american british european mercury venus jupiter
saturn uranus neptune monday tuesday wednesday thursday friday saturday sunday january february march july september
october november december christmas easter thanksgiving halloween celsius fahrenheit"""
_FIELDS = """ssn dob mrn iban bic swift pin cvv cvc vin id nhs ni vat dni cpf pan otp hr ceo cfo cto ip url tel fax
email admin root info support sales noreply contact hello mail www user test login guest patient customer client
password username subject re fwd mom mum dad team sir madam everyone folks guys assistant none null true false pls plz
thx lol btw tbh idk omg asap fyi passport grandma grandpa gp"""
GREETINGS = _split(
    "hi hey hello dear thanks hallo bitte danke liebe lieber bonjour salut merci hola gracias olá oi obrigado obrigada"
    " ciao buongiorno grazie hoi beste cześć merhaba hej привет здравствуйте"
)
_NOT_ONLY_NAMES = """walker wright carter turner cooper brooks foster sanders butler fisher griffin tucker freeman
porter hunter weaver pierce knight carpenter wheeler bishop fuller fields bowman brewer holland powers chambers graves
barber manning potter cannon waters french sparks shepherd summers flowers skinner bridges singleton christian
garrison shields savage sawyer golden tanner english prince winters bullock meadows browning gentry sellers spears
valentine herring rivers cherry archer riddle holder gamble bender harper barker parsons proctor kaiser hooper booker
washington jordan jackson kennedy hamilton franklin jefferson newton houston austin santiago montgomery alexander
valencia durham richmond marshall johnson"""


def provider(topic: str, locale: str) -> Any:
    """Give Faker's lists, such as those of the topic `person`."""
    return import_module(f"faker.providers.{topic}.{locale}").Provider


@cache
def common_words() -> frozenset[str]:
    """Give about 2,500 everyday English words. Alone, one of them is not taken for a secret."""
    lorem = provider("lorem", "en_US")
    listed = [*lorem.word_list, *(word for words in lorem.parts_of_speech.values() for word in words)]
    return frozenset({*map(str.lower, listed), *STOP_WORDS, *_split(_FIELDS), *TITLES, *JOINERS, *GREETINGS})


def is_common(word: str) -> bool:
    """Tell whether a word in lower case is an everyday one, or a plain inflection of one."""
    stems = [word.removesuffix(ending) for ending in ("", "s", "ed", "d", "ing", "ly")]
    stems += [word[:-3] + "e"] * word.endswith("ing")
    return word in common_words() or any(len(stem) > 3 and stem in common_words() for stem in stems)


@cache
def _stop_words() -> list[frozenset[str]]:
    languages = "de fr es pt it nl pl sv da tr id ru"
    return [frozenset(stopwordsiso.stopwords(language)) for language in _split(languages)]


def foreign_stop_words(folded: list[str]) -> frozenset[str]:
    """Give the stop words of the language of these words, or none if that seems to be English."""
    distinct = {word for word in folded if word.isalpha()}
    best = max(_stop_words(), key=lambda listed: len(distinct & listed))
    return best if len(distinct & best - STOP_WORDS) >= max(2, len(distinct & STOP_WORDS - best) + 1) else frozenset()


@cache
def public_names() -> frozenset[str]:
    """Give the names that point to nobody: countries, continents, software, and the labels of fields."""
    names = [*provider("address", "en").countries, *_split(f"{_SOFTWARE} {_REGIONS} {_FIELDS}")]
    return frozenset(regex.sub(r"[\W_]", "", name).lower() for name in names)


_LOCALES = {
    "Cyrillic": "ru_RU",
    "Greek": "el_GR",
    "Arabic": "ar_AA",
    "Hebrew": "he_IL",
    "Devanagari": "hi_IN",
    "Bengali": "bn_BD",
    "Tamil": "ta_IN",
    "Armenian": "hy_AM",
    "Georgian": "ka_GE",
    "Thai": "th_TH",
    "Han": "zh_CN",
    "Hangul": "ko_KR",
}
_SCRIPT = regex.compile("|".join(rf"(?P<{name}>\p{{{name}}})" for name in [*_LOCALES, "Hiragana", "Katakana"]))


def script_of(word: str) -> str:
    found = None if word.isascii() else _SCRIPT.match(word)
    return str(found.lastgroup) if found else "Latin"


@cache
def names_in(script: str) -> list[str]:
    """Give the names from which stand-ins are drawn. Those in Latin letters are surnames, which have no gender."""
    if script in ("Hiragana", "Katakana"):
        return list(
            "かきくけこさしすせそたちつみむめら" if script == "Hiragana" else "カキクケコサシスセソタチツミムメラ"
        )
    if script == "Latin":
        # An answer that uses one of them as a word, or for somebody famous, would get a true value in its place.
        others = set(_split(_NOT_ONLY_NAMES))
        names = provider("person", "en_US").last_names
        return sorted(name for name in names if len(name) > 5 and name.lower() not in others and name[:2] != "Mc")
    person = provider("person", _LOCALES[script])
    names = {*person.first_names, *person.last_names}
    if script in ("Han", "Hangul", "Thai"):
        return sorted({letter for name in names for letter in name if letter.isalpha()})
    return sorted(name for name in names if regex.fullmatch(rf"(?:\p{{{script}}}){{5,}}", name) and name[0].isalpha())


@cache
def given_names() -> frozenset[str]:
    """Give first names of many countries, in lower case."""
    locales = "en en_IN en_NG en_PK de_DE es_ES fr_FR it_IT pt_BR nl_NL pl_PL sv_SE tr_TR ru_RU uk_UA el_GR"
    return frozenset(name.lower() for locale in _split(locales) for name in provider("person", locale).first_names)
