"""Finds the placeholders in a text that was sent, and names their types without repeating any of that text."""

import re
from collections.abc import Collection

_BRACKETED = r"[<\[{⟦⟨«【]{1,4} ?([^\W\d_][\w:#-]{0,63}(?: [\w#]{1,16}){0,3}) ?[>\]}⟧⟩»】]{1,4}"
_BARE = r"\b_{0,2}([A-Z]{2,24}(?:_[A-Z]{2,24}){0,4}_[0-9a-f]{1,32}|REDACTED)_{0,2}\b"
PLACEHOLDER = re.compile(f"{_BRACKETED}|{_BARE}")
_LABEL_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_TYPE_WORDS = """
    account address age amount api bank birth birthday building card city code company condition country credential
    credit crypto currency customer cvv date datetime disease dob doctor domain driver drivers driving drug email
    employee entity facility financial first full gender given gpe health hospital iban id insurance ip itin job key
    last licence license loc location mac medical medication middle misc money name national nationality nhs nrp num
    number org organisation organization passport password patient per person phi phone pii pin place plate postal
    postcode private product record redacted religion routing secret security social ssn state street surname swift tax
    telephone time title token uk url us user username uuid vehicle zip zipcode
"""
TYPE_WORDS = frozenset(_TYPE_WORDS.split())
"""A type is stored in records, and a sanitizer can put anything between brackets. So only these words are kept."""


def label_of(placeholder: re.Match[str]) -> str:
    """Return a placeholder without its brackets."""
    return placeholder[1] or placeholder[2]


def label_words(label: str) -> list[str]:
    """Split `EMAIL_ADDRESS_2` or `EmailAddress` into words in lower case."""
    return [word.lower() for word in _LABEL_WORD.findall(label)]


def type_of(placeholder: re.Match[str], known: Collection[str]) -> str:
    """Name a placeholder's type by those of its words that are `known`, as in `email_address`."""
    return "_".join([word for word in label_words(label_of(placeholder)) if word in known][:4]) or "placeholder"
