"""The parts of a value that many values share, such as `gmail.com`, `https` or `+44`, and that so tell nothing."""

from collections import Counter
from collections.abc import Collection, Iterable
from functools import lru_cache

import regex

from ..data.prompts import Prompt

MANY, SHARE = 5, 1 / 4
"""A domain is common in the data if this many different values have it, and this share of those with any domain."""

_PROVIDERS = (
    "example gmail googlemail yahoo ymail hotmail outlook live msn icloud me mac aol proton protonmail gmx web mail "
    "email yandex qq 163 126 naver zoho fastmail"
)
_EMAIL = regex.compile(r"(?i)(?:mailto:)?(?P<own>[^\s@]+)@(?P<host>[\w-]+(?:\.[\w-]+)+)")
_URL = regex.compile(r"(?i)(?:[a-z][a-z+]*://(?:www\.)?|www\.)(?P<host>[^\s/?#]+)(?P<own>\S*)")
_ENDING = regex.compile(r"(?i)(?:\.(?:com?|org|net|edu|ac|gov))?\.[a-z]+$")
# Calling codes are a prefix code: 1 and 7 have one digit, those listed two, and all others three.
_TWO_DIGITS = "2[07]|3[0-469]|4[013-9]|5[1-8]|6[0-6]|8[1246]|9[0-58]"
_CALLING_CODE = regex.compile(rf"^\(?(?:\+|00(?=\d{{1,3}}[ -]))(?:[17]|{_TWO_DIGITS}|\d{{3}})(?=(?:\D*\d){{6}})")
_TITLES = (
    "mr mrs ms mx miss dr doctor prof professor sir dame rev reverend fr judge hon capt sgt lt col herr herrn frau mme "
    "mlle monsieur madame sr sra srta senor senora dott dottor signor signora dhr mevr г-н г-жа господин госпожа доктор"
)
_TITLE = regex.compile(
    rf"(?i)^(?:(?:{'|'.join(_TITLES.split())})(?:\. ?| )|นางสาว|นาย|นาง|คุณ)+(?=\s*\p{{L}}{{2}}|\p{{L}}\.)"
    r"|(?<=\p{L}{2})(?:,? (?:jr|sr|ph\.?d|esq)\.?|, m\.?d\.?|-san| ?(?:さん|様|先生|女士|님|씨))$"
)
_IBAN_COUNTRY = regex.compile(r"^[A-Z]{2}(?=\d\d(?: ?[A-Z\d]){11,30}$)")


def common_domains(prompts: Iterable[Prompt]) -> frozenset[str]:
    """Find the domains that many of the marked addresses have, such as the user's own company's."""
    values = {prompt.text[secret.start : secret.end].lower() for prompt in prompts for secret in prompt.secrets}
    counts = Counter(address["host"] for value in values if (address := _address(value)))
    return frozenset(host for host, count in counts.items() if count >= max(MANY, SHARE * counts.total()))


def telling(value: str, domains: Collection[str]) -> str:
    """Leave out of `value` what many values share. One that has nothing else stays whole."""
    if not (address := _address(value)):
        return _IBAN_COUNTRY.sub("", _CALLING_CODE.sub("", value))
    rest = f"{address['own']} {_rare_name(address['host'], domains)}"
    return rest if any(map(str.isalnum, rest)) else value


def without_title(name: str) -> str:
    """Leave out of a `visible` name the titles before and after it, such as Dr. and さん."""
    return _TITLE.sub("", name).strip()


def without_calling_code(number: str) -> str:
    return _CALLING_CODE.sub("", number)


def giveaways(value: str, domains: Collection[str]) -> list[str]:
    """List the parts of an address that expose it however short they are: its local part, and a rare domain."""
    if not (address := _address(value)):
        return []
    parts = [f"{address['own']}@"] if address.re is _EMAIL else []
    return [*parts, address["host"]] if _rare_name(address["host"], domains) else parts


@lru_cache(maxsize=256)
def _address(value: str) -> regex.Match[str] | None:
    return _URL.fullmatch(value) or _EMAIL.fullmatch(value)


def _rare_name(host: str, domains: Collection[str]) -> str:
    name = _ENDING.sub("", host)
    return "" if host.lower() in domains or name.lower() in _PROVIDERS.split() else name
