"""Values that their form or the words before them give away.

Each pattern has a score, which must reach `threshold`. The scores rank the patterns, and are not measured chances.
One under 0.5 is for what is mostly harmless in a general question, and mostly private in a text about somebody.
If a pattern has the group `v`, that is the value.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import regex

from . import words
from .reading import UNSPACED, Span, fold


class Pattern(NamedTuple):
    kind: str
    score: float
    source: str
    accepts: Callable[[str], Any] = bool
    needs: str = ""
    """What the text must hold somewhere."""


PERSONAL = 0.25
"""A text that speaks of somebody adds this to each score."""


def _any(options: Iterable[str] | str) -> str:
    """Match any of the options, in any case. In a string, an underscore stands for an optional space or sign."""
    if isinstance(options, str):
        options = [option.replace("_", "[ _-]?") for option in options.split()]
    return f"(?i:{'|'.join(sorted(set(options), key=lambda option: (-len(option), option)))})"


_LETTER = rf"[[\p{{L}}\p{{M}}]--{UNSPACED}]"
_ALNUM = rf"[[\p{{L}}\p{{M}}\d]--{UNSPACED}]"
L, R = rf"(?<!{_ALNUM})", rf"(?!{_ALNUM})"
"""The edges of a word. Unlike `\\b`, they hold beside an underscore and beside Chinese."""
_CUE = rf"(?:{L}|(?<=\p{{Ll}})(?=\p{{Lu}}))"
_WORD = rf"{_LETTER}+(?:['’-]{_LETTER}+)*"
_CAPITAL = rf"\p{{Lu}}{_LETTER}*(?:['’-]{_LETTER}+)*"
_TITLED = r"\p{Lu}\p{Ll}{2,}"
_CONTENT = rf"(?!{_any(words.STOP_WORDS)}{R}){_WORD}"
_NAME = rf"(?=\p{{Lu}}){_CONTENT}(?: (?=\p{{Lu}}){_CONTENT}){{0,2}}"
_IS = _any("is was are be being to as now ist lautet est es é è era это")
_SET = r"""["'*]{0,2}[ \t]*(?:[:=：]|=>)[ \t*]*"""
_FILL = rf"(?:[ ,]+{_WORD}){{0,6}}?"
_LEADS_TO = rf"(?:{_SET}|{_FILL}(?:{_SET}|(?:['’]s| {_IS})(?: {_any('now still just set_to')})?:? ))"

_MONTH = rf"{_any(month for names in words.MONTHS for month in names)}{R}"
_DAY = rf"(?:3[01]|[12]\d|0?[1-9])(?:{_any('st nd rd th er º')})?{R}"
_YEAR = rf"(?:(?:19|20)\d\d|['’]\d\d){R}"
_BORN = _any("born dob birth_year geboren née? nací nacid[oa]")

_NUMBER = r"\d+(?:(?:[,.'’]|[ \u00a0\u202f](?=\d{3}(?!\d)))\d+)*"
_FIGURE = rf"{_NUMBER}(?:{_any('k m mm bn b')}{R})?"
_SCALE = _any("hundred thousand million billion lakhs? crores? mil mio millones millions")
_CODE = _any("usd eur gbp chf jpy cny rmb inr cad aud nzd sek nok dkk pln brl mxn zar aed sgd hkd ngn kes rs btc eth")
_CURRENCY = _any(
    "dollars? euros? pounds? bucks quid grand yen yuan rupees? pesos? francs? franken reais dólares kr kronor zł"
    " złotych lira tl naira rand руб рублей рубля"
)
_MONEY = _any(
    "salary salaries wages? income earns? earned earning makes? making rent owes? owed owing debt balance savings paid"
    " pay pays charged refund refunded bonus loan mortgage deposit budget price cost costs amount total revenue worth"
    " invoice fee raise offer offered transfer inherited gehalt miete salaire loyer sueldo salario"
)
_UNIT = _any(
    "% percent x st nd rd th s ms sec seconds? min mins minutes? h hrs? hours? days? weeks? months? years? yrs? am pm"
    " mg mcg g kg lbs? oz ml l mm cm m km mi miles? ft feet meters? metres? mph kmh kb mb gb tb bits? bytes? hz khz mhz"
    " ghz px p k dpi fps rpm w kw kwh v mah kcal cal calories iu words? characters? tokens? pages? lines? rows? items?"
    " people users? steps? times points? degrees? units? samples? records? employees? customers?"
)
_COUNTS = rf"(?![.,]?\d|[ -]?{_UNIT}{R})"
_SPELT = _any([*words.DIGITS, *words.TEENS, *words.TENS])

_PASSWORD = _any(
    "pass_words? passwd pwd pw pass_code pass_key passwort kennwort wachtwoord mot_de_passe contraseña senha hasło"
    " şifrem? пароль code_word safe_word secret_word secret_answer security_answer"
)
_KEY = _any("pass secret token key apikey credentials? creds auth login clave combination code word")
_PIN = _any("pin cvv cvc cvv2 otp code pass_code combination combo código codice код 2fa")
_REFERENCE = _any(
    "number num no nr id ids ref reference account acct order invoice ticket case claim policy member membership badge"
    " booking confirmation reservation tracking serial passport licen[cs]e plate registration mrn ssn ein tin vat"
    r" employee patient customer student card ending ends_in ends_with last_four last_4 ext extension \w{0,20}nummer"
    " numéro número numero номер locker"
)
_TECHNICAL = regex.compile(
    r"(?i)(?:sha|md|aes|rsa|utf|iso|iec|ieee|rfc|pep|cve|base|u?int|b?float|fp|bf|win|arm|amd|ipv|http|tls|mp|es"
    r"|covid|python|py|gpt|rtx|gtx|fy|top|windows|ecma|oauth|log|resnet)[-_.]?\d{1,4}(?:[._-]\d{1,5}){0,2}"
    r"|x86[_-]64|[hx]\.?26\d|v\d\d?(?:\.\d+)*|40[13][kb]"
    rf"|\d{{1,4}}(?:[.,-]\d{{1,4}})?-?{_UNIT}(?:[-/]\p{{L}}+)*|\d+(?:x\d+)+"
    rf"|\d{{1,3}}(?:-\d{{1,3}})?(?:-\p{{Ll}}{{3,}})+|(?:mid|pre|post)-\d+s?"
    r"|(?:\d{4}-\d\d-\d\d)?T\d\d"
)
_STREET = _any([*words.STREETS, *words.SHORT_STREETS, "highway", "parkway", "circle", "trail", "gardens", "grove"])
_PLAIN_STREET = _any("street st road rd avenue ave lane boulevard blvd terrace crescent")
_STREET_FIRST = _any(
    "rue avenue boulevard allée impasse chemin quai calle avenida av paseo plaza carrer carrera rua travessa via viale"
    " piazza corso ul ulica ул улица проспект"
)
_STREET_LAST = _any("stra(?:ß|ss)e str weg platz allee gasse damm straat laan gracht plein gatan vägen gade vej katu")
_HOUSE = rf"\d{{1,5}}[A-Za-z]?(?:[-/]\d{{1,4}})?{R}"
_PARTICLE = _any("de del des du la le les da das do dos di della dei")
_STANDARD = _any("error code status http port iso rfc pep line page chapter section version route flight form")
_ORDINAL = rf"(?:(?i:twenty|thirty)[ -])?{_any(words.ORDINALS)}{R}"
_LOCKED = _any(
    "pin pass_phrase log_in logs_in credentials? unlocks? lock lock_box gate alarm keypad safe wi_fi 2fa otp secret"
    " security_question backup_codes?"
)
_LOCK = rf"{L}(?:{_PASSWORD}|{_LOCKED}){R}"
_CALLED = _any(
    "my_name_is maiden_name_is maiden_name_was surname_is last_name_is first_name_is ich_heiße mein_name_ist"
    " je_m.appelle me_llamo mi_nombre_es meu_nome_é mi_chiamo nazywam_się меня_зовут"
)
_ENGLISH_SOMEBODY = (
    r"(?i)\b(?:my|our|his|her|she|he|they|i['’](?:m|ve|d|ll)|(?<!\b(?:do|can|should|could|would) )(?:i|we)(?= ))\b"
)
_SOMEBODY = rf"{_ENGLISH_SOMEBODY}|\b(?:mein\w*|mon|ma|mes|mis?|meu|minha|mio|mia|mijn)\b"
_RELATION = _any(
    "wife husband partner son daughter kid child mom mum mother dad father sister brother aunt uncle cousin niece"
    " nephew friend girlfriend boyfriend gf bf ex boss manager colleague coworker neighbou?r roommate landlord tenant"
    " client patient therapist doctor teacher lawyer named called i'?m i_am this_is it'?s hi hey hello dear thanks"
    " tell ask soy jefe hij[oa] espos[oa] amig[oa] fille fils mari femme sohn tochter freund(?:in)?"
)


def _digits(value: str) -> int:
    return sum(map(str.isdigit, value))


def _is_rare(value: str) -> bool:
    return not all(words.is_common(fold(word)) for word in regex.findall(r"\w+", value))


def _is_given_name(value: str) -> bool:
    return fold(value) in words.given_names() and fold(value) not in words.public_names() and _is_rare(value)


def _is_unknown_name(value: str) -> bool:
    """Tell whether a word with a capital is neither an everyday one nor a nationality, a month or the like."""
    parts = [word for word in map(fold, value.split()) if word not in words.public_names()]
    is_adjective = len(parts) == 1 and regex.search(r"(?:ian|ese|ish|ican|ic|ist|ism)s?$", parts[0])
    return not is_adjective and _is_rare(" ".join(parts))


def _is_odd(value: str) -> bool:
    """Tell whether it is spelt as no word is."""
    is_mixed = regex.search(r"\d|\p{Ll}\p{Lu}|\w[!@#$%^&*+_]|[!@#$%^&*]\w", value.rstrip("!"))
    return len(value) > 3 and bool(is_mixed) and not _TECHNICAL.fullmatch(value)


def _may_be_password(value: str) -> bool:
    is_prose = regex.fullmatch(r"\p{Ll}+(?:ed|ing|ly|able|ible|ive)|incorrect|invalid|wrong|weak|secure|correct", value)
    return _is_odd(value) or (len(value) > 3 and not is_prose and ("-" in value or _is_rare(value)))


def _is_code(value: str) -> bool:
    """Tell whether letters and digits are mixed as in an id, and not as in a unit or the name of a standard."""
    digits, changes = _digits(value), len(regex.findall(r"\d\p{L}|\p{L}\d", value))
    if len(value) < 5 or not digits or not regex.search(r"\p{L}", value) or _TECHNICAL.fullmatch(value):
        return False
    return digits > 2 or (len(value) > 5 and (digits == 2 or changes > 1))


def _is_long_number(value: str) -> bool:
    plain = r"\d{1,3}(?:[ .]000)+|\d+\.\d+|(?:1[5-9]|20)\d\d ?[-/] ?(?:1[5-9]|20)\d\d|\d+0-\d+00|\d\d?(?: \d){3,}"
    return _digits(value) > 6 and not regex.fullmatch(plain, value)


def _is_no_round_number(value: str) -> bool:
    number = int(value[-18:])
    return value[0] == "0" or bool(number % 50 and number & (number - 1) and not 1000 <= number <= 2100)


def _field(names: str) -> str:
    """Match the value of a field of JSON that has one of these names."""
    return rf"""["']{_any(names)}["']\s*:\s*["'](?P<v>[^"\n]{{1,120}}?)["'](?=\s*[,}}\]])"""


_TOKEN = rf"""["'“‘`]?(?P<v>[[^\s"'“”‘’`,;<>(){{}}\[\]，。]--{UNSPACED}]+)"""
_QUOTED = r"""["'“‘`](?P<v>[^"“”`\n]{3,80}?)["'”’`](?!\w)"""

# Where two findings are equally long, the earlier pattern gives the kind.
PATTERNS = [
    Pattern("email", 1, rf"{L}(?<![.+-])[{_ALNUM}._%+-]{{1,64}}@[{_ALNUM}-]+(?:\.[{_ALNUM}-]+)+"),
    Pattern("email", 0.9, rf"{L}\w+(?:(?: dot |\.)\w+){{0,3}} [\[(]?at[\])]? [\w-]+(?: [\[(]?dot[\])]? \w+)+"),
    Pattern(
        "url",
        0.8,
        rf"""(?:{L}[a-z]{{2,12}}://|{L}www\.)(?P<v>[[^\s"'<>)\]，。]--{UNSPACED}]+)""",
        lambda value: not regex.match(r"(?:localhost|127\.0\.0\.1)(?::\d+)?/?$", value),
    ),
    Pattern(
        "url",
        0.6,
        rf"{L}(?<![.-])(?:[a-zA-Z\d-]{{1,63}}\.)+(?:com|org|net|edu|gov|io|co|uk|de|fr|es|nl|ru|br|ca|au|ch|eu|biz"
        rf"|internal|corp|lan){R}(?!\()(?:/[\w/.-]*)?",
    ),
    Pattern("credential", 1, r"-----BEGIN [A-Z ]+-----(?P<v>[^-]+)"),
    Pattern("credential", 1, rf"{L}(?:Bearer|Basic) (?P<v>[\w.+/=-]{{8,}})", _is_odd),
    Pattern("credential", 1, r"://(?P<v>[^\s/:@]*:[^\s/]+)@"),
    Pattern("credential", 1, rf"{L}(?:[spr]k|gh[pousr]|github_pat|glpat|xox[abprs]|hf)[-_][\w-]{{12,}}"),
    Pattern("credential", 0.9, rf"{_CUE}{_PASSWORD}{R}(?:{_LEADS_TO}| ){_QUOTED}"),
    Pattern(
        "credential", 0.9, rf"{_CUE}{_PASSWORD}{R}{_SET}{_TOKEN}", lambda value: fold(value) not in words.STOP_WORDS
    ),
    Pattern("credential", 0.8, rf"{_CUE}{_PASSWORD}{R}{_LEADS_TO}{_TOKEN}", _may_be_password),
    Pattern(
        "credential",
        0.8,
        rf"{_CUE}(?:{_PASSWORD}|{_KEY}){R}(?:{_LEADS_TO}|,? |\s*\(){_TOKEN}",
        lambda value: _is_odd(value) and not value.isdigit(),
    ),
    Pattern("credential", 0.8, rf"{_CUE}{_PASSWORD}{R}{_FILL},? {_TOKEN}", _is_odd),
    Pattern(
        "credential",
        0.7,
        rf"{_CUE}{_any('secret token pass api_key access_key secret_key')}{_SET}{_TOKEN}",
        _may_be_password,
    ),
    Pattern("credential", 0.6, rf"{L}{_KEY} {_IS} {_QUOTED}"),
    Pattern("credential", 0.8, rf"(?:密码|密碼|パスワード|비밀번호){UNSPACED}{{0,3}}[:： ]*{_TOKEN}"),
    Pattern(
        "credential",
        0.9,
        rf"{L}{_any('pass_phrase seed_phrase recovery_phrase seed_words recovery_words mnemonic')}{_LEADS_TO}"
        rf"""["'“]?(?P<v>{_CONTENT}(?:[ -]{_WORD}){{2,23}})""",
    ),
    Pattern(
        "credential",
        0.8,
        rf"{_CUE}{_PIN}{R}(?:{_LEADS_TO}| \(?)[\"'#*]?(?P<v>\d+(?:[ -]\d+)*){R}",
        lambda value: _digits(value) > 3,
    ),
    Pattern(
        "credential", 0.9, rf"{L}{_any('cvv cvc cvv2 pin security_code')}{R}(?:{_LEADS_TO}| )[\"']?(?P<v>\d{{3}}){R}"
    ),
    Pattern(
        "credential",
        0.6,
        r"(?<![^\s\"'(=:])(?=\S{0,40}\d)(?=\S{0,40}\p{L}{2})[\w!@#$%^&*]{0,40}\p{L}\d*[!#$%&*@]+\w[\w!@#$%^&*]*",
        lambda value: len(value) > 7,
    ),
    Pattern(
        "credential",
        0.7,
        r"(?<![\w+/])[A-Za-z\d+/]{20,}",
        lambda value: len(regex.findall(r"[a-z\d][A-Z]", value)) > len(value) / 6,
    ),
    Pattern("date", 0.9, rf"{L}(?<!\d[-/.])(?:19|20)\d\d([-/.])[01]?\d\1[0-3]?\d(?!\d|[-/.]\d)"),
    Pattern(
        "date",
        0.9,
        rf"{L}(?<!\d[-/.])[0-3]?\d(?:([-/.])[0-3]?\d\1(?:19|20)\d\d|([-/])[0-3]?\d\2\d\d|\.[01]\d\.\d\d){R}(?![-/.]\d)",
    ),
    Pattern(
        "date",
        0.9,
        rf"{L}{_DAY}(?:\.? ?| of | de |-){_MONTH}(?:(?:\.?,? | de |-){_YEAR}|-\d\d{R})?",
        lambda value: not regex.fullmatch(r"\d+ may", value),
    ),
    Pattern("date", 0.9, rf"{L}{_MONTH}\.? (?:the )?{_DAY}(?:,? {_YEAR})?"),
    Pattern("date", 0.6, rf"{L}{_MONTH}\.?,? (?:of |de )?{_YEAR}"),
    Pattern("date", 0.9, r"(?:\d{4} ?[年년] ?)?\d\d? ?[月월] ?\d\d?(?= ?[日号일])"),
    Pattern(
        "date",
        0.7,
        rf"{L}{_any('on by due until till from since exp expires expiry expiration dob born')}"
        rf"\W{{1,4}}(?P<v>[0-3]?\d/(?:20)?\d\d?){R}(?!/)",
    ),
    Pattern("date", 0.7, rf"{L}{_BORN}{R}(?: \w+)?\W{{1,4}}(?P<v>(?:19|20)\d\d){R}"),
    Pattern("amount", 0.8, rf"(?:\p{{Sc}}|{L}{_CODE}\.?) ?(?P<v>{_FIGURE}(?:[-–]{_FIGURE})?(?: {_SCALE}{R})?)"),
    Pattern(
        "amount",
        0.8,
        rf"{L}(?<!\d[,.])(?P<v>{_FIGURE}(?: {_SCALE})?)[ \u00a0]?"
        rf"(?:\p{{Sc}}(?!\d)|(?:{_CURRENCY}|{_CODE}){R}|[万萬]?[元円块]|만? ?원)",
    ),
    Pattern("amount", 0.8, rf"{L}(?P<v>{_SPELT}(?:[ -](?:{_SPELT}|{_SCALE}|and)){{0,8}}) {_CURRENCY}{R}"),
    Pattern(
        "amount",
        0.6,
        rf"{_CUE}{_MONEY}{R}(?:{_SET}\"?-?|(?:[ _]{_WORD}){{0,4}}?\"?:? \(?)(?P<v>{_FIGURE}(?: {_SCALE})?){R}{_COUNTS}",
        lambda value: _digits(value) > 2 or value[-1].isalpha(),
    ),
    Pattern(
        "amount", 0.5, rf"{L}(?<!\d[,.])(?:\d{{1,3}}(?:,\d{{3}})+(?:\.\d\d)?|\d{{2,3}}k|\d{{3,}}\.\d\d){R}{_COUNTS}"
    ),
    Pattern(
        "id",
        1,
        rf"{L}[A-Z]{{2}}\d\d(?: ?[A-Z\d]{{4}}){{2,7}}(?: ?[A-Z\d]{{1,3}})?{R}",
        lambda value: _digits(value) > 7,
    ),
    Pattern(
        "id", 0.9, rf"{L}(?<!\d\.)\d{{1,3}}(?:\.\d{{1,3}}){{3}}{R}", lambda value: value not in ("127.0.0.1", "0.0.0.0")
    ),
    Pattern("id", 0.9, rf"{L}\p{{AHex}}{{1,4}}(?:::?\p{{AHex}}{{1,4}}){{3,7}}{R}"),
    Pattern("id", 0.9, r"(?<![\d.])\d{1,2}\.\d{4,}°? ?[NS]?, ?-?\d{1,3}\.\d{4,}"),
    Pattern("phone", 0.9, rf"(?<![\d+])\+\d(?:[ .()-]{{0,2}}\d){{6,14}}{R}"),
    Pattern("phone", 0.9, rf"{L}(?<!\d[ .-])\d{{3}}(?:\) ?|[ .-])\d{{3}}[ .-]\d{{4}}(?![ .-]?\d)(?:x\d+)?"),
    Pattern("id", 0.8, rf"{L}\d+(?:(?:[ ./-]|\) ?)\d+)*{R}", _is_long_number),
    Pattern("id", 0.9, rf"{L}(?:[A-Z]{{2}}(?: \d\d){{3}} [A-D]|[A-Z]{{2}}\d\d [A-Z]{{3}}){R}"),
    Pattern(
        "address",
        0.9,
        rf"{L}(?:[A-Z]{{1,2}}\d[A-Z\d]? \d[A-Z]{{2}}|[A-Z]\d[A-Z] \d[A-Z]\d|[A-Z]{{2}} \d{{5}}(?:-\d{{4}})?){R}",
        lambda value: value[:3] != "ID ",
    ),
    Pattern(
        "address",
        0.7,
        rf"{L}(?:[a-z]{{1,2}}\d[a-z\d]? \d(?!am|pm|st|nd|rd|th)[a-z]{{2}}|\d{{4}} [A-Z]{{2}}(?= \p{{Lu}})){R}",
    ),
    Pattern("id", 0.7, rf"{L}{_ALNUM}+(?:[-_]{_ALNUM}+)*", _is_code),
    Pattern(
        "id",
        0.8,
        rf"{_CUE}{_REFERENCE}{R}(?:{_LEADS_TO}|\.? (?:in |with )?)[\"'#]{{0,2}}"
        rf"(?P<v>(?:[A-Z]{{1,4}}[ -])?{_ALNUM}*\d{_ALNUM}*(?:[-/:.]{_ALNUM}+| \d{{2,}}{R})*){R}{_COUNTS}",
        lambda value: len(value) > 3 and not _TECHNICAL.fullmatch(value),
    ),
    Pattern(
        "id",
        0.7,
        rf"{L}{_any('booking confirmation reference ref locator pnr voucher swift bic')}"
        rf"(?: {_any('code number reference ref')})?(?:{_SET}| {_IS} | )[\"']?(?P<v>[A-Z]{{6,11}}){R}",
    ),
    Pattern("id", 0.7, rf"(?:#|№ ?)(?P<v>\d{{3,}}){R}"),
    Pattern(
        "id",
        0.6,
        rf"{L}(?<!\d[.,])\d{{5,}}{R}{_COUNTS}",
        lambda value: _is_no_round_number(value) or value[-3:] != "000",
    ),
    Pattern("id", 0.6, rf"{L}\d{{5,}}{R}", lambda value: len(value) > 6 and value[-3:] != "000"),
    Pattern("id", 0.4, rf"{L}(?<!\d[.,:])\d{{4}}{R}{_COUNTS}", _is_no_round_number),
    Pattern(
        "amount",
        0.3,
        rf"{L}(?<!\d[.,:])(?!(?:19|20)\d\d{R}|40[13]k)(?=\d[\d.,]*[kKMmB]|[\d.,]{{3}}\d|\d{{3}})"
        rf"{_FIGURE}(?: {_SCALE})?{R}(?<!{_STANDARD} \d+){_COUNTS}",
        lambda value: not regex.fullmatch(r"\d\.\d{3,}|\d+\.\d+\.\d+|\d+\.\d|\d+m", value),
    ),
    Pattern(
        "amount",
        0.3,
        rf"{L}(?:{_NUMBER}|{_SPELT}(?:[ -]{_SPELT})?)"
        rf"(?: {_SCALE}{R}{_COUNTS}|(?=(?: an| a| per|/) ?{_any('hour hr month mo year yr week night')}{R}))",
    ),
    Pattern(
        "id",
        0.3,
        rf"{L}(?=\w*\d){_ALNUM}+(?:[-_]{_ALNUM}+)*",
        lambda value: _is_odd(value) and any(map(str.isalpha, value)) and (len(value) > 4 or _digits(value) > 1),
    ),
    Pattern(
        "date",
        0.3,
        rf"{L}{_any('on by until till since from due for before after [a-z]{3,6}day')},? the "
        rf"(?P<v>\d\d?(?:st|nd|rd|th)){R}(?! (?:floor|time|grade|century|place))",
    ),
    Pattern(
        "date",
        0.3,
        rf"{L}(?<![\d/.])[0-3]?\d(?:/(?:20)?\d?\d|\.[01]?\d(?=\. \p{{Ll}})){R}(?!/)",
        lambda value: not regex.fullmatch(r"24/7|[1-3]/[2-48]|\d+/10", value),
    ),
    Pattern(
        "date",
        0.3,
        rf"{L}(?:{_ORDINAL} (?:of )?{_MONTH}|{_MONTH} (?:the )?{_ORDINAL})(?:,? {_YEAR})?",
        lambda value: value[:3] != "may",
    ),
    Pattern(
        "credential",
        0.5,
        rf"(?<![^\s\"'(=:])(?!\w+=\S){_TOKEN}",
        lambda value: _is_odd(value) and not regex.fullmatch(r"[\d,.:/-]+|[\p{L}_.=]+", value),
        _LOCK,
    ),
    Pattern(
        "credential",
        0.5,
        rf"{L}(?<!\d[.,:])\d{{4,}}(?:[#*]|{R}(?<!{L}(?:in|since|from|of|is|limit) (?:19|20|40)\d\d){_COUNTS})",
        bool,
        _LOCK,
    ),
    Pattern(
        "credential",
        0.4,
        rf"(?<!\w){_QUOTED}(?!\s*:)",
        lambda value: value.count(" ") < 4 and _is_rare(value),
        rf"\A(?!\s*[\[{{])(?s:.*?){L}{_PASSWORD}{R}",
    ),
    Pattern(
        "credential",
        0.6,
        rf"(?<!\S){_TOKEN}[\"'”’]? (?:as|is|for) (?:the|my|our|her|his|their|your|a) (?:\w+ )?{_PASSWORD}{R}",
        lambda value: _may_be_password(value) and "'" not in value,
    ),
    Pattern(
        "credential",
        0.5,
        rf"{L}{_any('answer word phrase secret')}(?:{_SET}| is | was )[\"'“]?(?P<v>{_CONTENT}(?: {_CONTENT}){{0,2}})",
        _is_rare,
        _LOCK,
    ),
    Pattern("credential", 0.8, r"(?:-u|--user) (?P<v>[^\s:]+:[^\s\"']+)"),
    Pattern("id", 0.8, rf"{L}{_any(words.DIGITS)}(?:[ ,-]+{_any(words.DIGITS)}){{3,}}{R}"),
    Pattern("handle", 0.8, r"(?<![\w@.])@(?P<v>\w[\w.]+\w)(?![\w(/])", _is_rare),
    Pattern("handle", 0.8, r"(?:/home/|/Users/|\\Users\\)(?P<v>[\w.-]+)", _is_rare),
    Pattern(
        "handle",
        0.7,
        rf"{L}{_any('user_name user_id user login handle benutzername usuario')}(?:{_SET}| is )[\"']?"
        rf"(?P<v>\w[\w.-]+\w)(?![\w(])",
        _is_rare,
    ),
    Pattern(
        "handle",
        0.5,
        rf"{L}{_any('user_name user')} (?P<v>\p{{Ll}}[\w.-]+\w)",
        lambda value: _is_rare(value) and _may_be_password(value),
    ),
    Pattern(
        "address", 0.9, rf"{L}{_HOUSE},? (?:(?:{_CAPITAL}\.?|\d+(?:st|nd|rd|th)) ){{1,4}}{_STREET}{R}(?: [NS][EW]{R})?"
    ),
    Pattern(
        "address",
        0.7,
        rf"{L}{_HOUSE} (?!{_UNIT} )(?:(?:{_CONTENT}|\d+(?:st|nd|rd|th)) ){{1,3}}{_STREET}{R}(?! to )",
        lambda value: not regex.search(r"(?i)(?:hard|usb|flash|disk) drive| (?:way|place)$", value),
    ),
    Pattern("address", 0.7, rf"{L}{_NAME} (?=\p{{Lu}}){_PLAIN_STREET}{R}"),
    Pattern(
        "address",
        0.8,
        rf"{L}(?:{_HOUSE},? )?{_STREET_FIRST}\.? (?:{_PARTICLE} ){{0,2}}(?:[dl]['’])?"
        rf"{_CAPITAL}(?: (?:{_PARTICLE} )?{_CAPITAL}){{0,3}}(?:,? (?:д\. ?)?{_HOUSE})?",
        _digits,
    ),
    Pattern("address", 0.8, rf"{L}(?:{_CAPITAL} )?(?>{_WORD})(?<={_STREET_LAST})\.? {_HOUSE}"),
    Pattern(
        "address", 0.7, rf"{L}{_any('apt apartment suite unit flat p.?o.?_box postfach')}\.? #?\d{{1,5}}[A-Za-z]?{R}"
    ),
    Pattern("address", 0.8, r"\p{Han}{2,3}[市県省都]\p{Han}{1,10}\d+(?:(?:-|丁目|番地?)\d+)*"),
    Pattern(
        "address",
        0.8,
        _field("address street street_address address_line_?[12] line[12] zip zip_code post_code postal_code"),
        lambda value: "@" not in value,
    ),
    Pattern("place", 0.7, _field("city town hometown birth_place")),
    Pattern(
        "name",
        0.9,
        _field("(?:first|last|middle|given|family|full|sur|nick|display|customer|patient|contact|holder)_name"),
    ),
    Pattern(
        "name",
        0.6,
        _field("name customer patient contact holder owner author passenger guest recipient sender assignee"),
        lambda value: not regex.search(r"[\d_@]|\p{Ll}\p{Lu}", value) and _is_rare(value),
    ),
    Pattern("organization", 0.8, _field("(?:company|employer|organi[sz]ation|bank|school|insurer)(?:_name)?")),
    Pattern("name", 0.9, rf"{L}{_any(words.TITLES)}\.? (?P<v>{_NAME})"),
    Pattern("name", 0.7, rf"{L}{_any('mr mrs dr prof')}\.? (?P<v>{_CONTENT})", _is_rare),
    Pattern(
        "name",
        0.9,
        rf"{L}{_CALLED} (?P<v>{_NAME}|{_CONTENT})",
    ),
    Pattern("name", 0.6, rf"{L}{_RELATION},? (?P<v>{_WORD})", _is_given_name),
    Pattern("name", 0.5, rf"{L}(?P<v>\p{{Lu}}\p{{Ll}}{{3,}}){R}", _is_given_name),
    Pattern("name", 0.6, rf"\A\s*(?P<v>{_WORD})\s*\Z", _is_given_name),
    Pattern("name", 0.5, r"(?<=\p{Ll},? )[\p{Lu}&&[\p{Cyrillic}\p{Greek}]]\p{Ll}+(?: \p{Lu}\p{Ll}+){0,2}"),
    Pattern("name", 0.7, r"(?:我叫|名字是|姓名[:：是] ?)(?P<v>\p{Han}{2,3})"),
    Pattern(
        "name",
        0.6,
        r"(?P<v>\p{Han}{1,4}|[\p{Katakana}ー]{2,8})(?=さん|様|と申します)"
        r"|(?P<v>\p{Han}{1,3})(?=先生|女士|小姐)",
    ),
    Pattern("name", 0.6, r"이름은 (?P<v>\p{Hangul}{2,3})|(?<!\p{Hangul})(?P<v>\p{Hangul}{3})(?= ?씨| 님)"),
    Pattern(
        "organization",
        0.8,
        rf"{L}{_NAME}(?: & {_CAPITAL})?,? (?=\p{{Lu}}){_any([*words.LEGAL_FORMS, *words.INSTITUTIONS])}{R}",
    ),
    Pattern(
        "organization",
        0.4,
        rf"{L}{_any('org company employer client vendor supplier firm startup')}"
        rf"(?:{_SET}| is called | called )(?P<v>{_NAME}|{_CONTENT})",
        _is_rare,
    ),
    Pattern(
        "organization",
        0.3,
        rf"{L}(?:at|from|with|by|to|for|against|told|tell|ask|asked|called|named|my|our|and)"
        rf" (?P<v>{_TITLED}(?: {_TITLED})*){R}",
        _is_unknown_name,
        _ENGLISH_SOMEBODY,
    ),
    Pattern(
        "organization",
        0.6,
        rf"{L}{_any('work works worked working employed job intern interning started')} (?i:at|for|by) (?P<v>{_NAME})",
    ),
]


@cache
def _compiled(source: str) -> Any:
    return regex.compile(source, regex.V1 | regex.MULTILINE)


def matches(text: str, threshold: float, has_names: bool = False) -> Iterator[Span]:
    """Find the values of each pattern whose score reaches the threshold."""
    bonus = PERSONAL if has_names or _compiled(_SOMEBODY).search(text) else 0
    for pattern in PATTERNS:
        if pattern.score + bonus < threshold or not _compiled(pattern.needs).search(text):
            continue
        compiled, position = _compiled(pattern.source), 0
        group = "v" if "v" in compiled.groupindex else 0
        while found := compiled.search(text, position):
            value, position = found[group].rstrip(".?:"), found.end()
            if pattern.accepts(value):
                yield Span(found.start(group), found.start(group) + len(value), pattern.kind)
            elif found.start(group) > found.start() + 1:  # what was refused as a value may be the cue of the next one
                position = found.start() + 1
