"""What of a task's arguments may be stored or shown.

A secret is known by its key, or by its form inside a text. Once a task's secrets have been
remembered, they are also hidden wherever a message repeats them.
"""

import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, is_dataclass
from enum import Enum
from inspect import isclass, isroutine
from numbers import Number
from pathlib import PurePath
from typing import Any
from urllib.parse import quote, quote_plus, unquote

HIDDEN = "***"

_ANYWHERE = re.compile(
    "passw(or)?d|passphrase|passcode|passwort|secret|credential|authori[sz]ation|pincode|"
    "(api|access|private|auth|licen[cs]e)key(?!frame)|(api|access|auth|session)token(?!s)"
)
# The last word says what a value is: `access_token` is a token, and `token_count` is a count.
_SECRET_WORDS = """apikey auth bearer cookie cookies cred creds jwt key keys login otp pass pat pin
    pins psk pswd pw pwd sas sig signature token tokens totp webhook"""
_FILLER_WORDS = "b64 base bytes code hash header hex id no num number str string text url value"
_ORDINARY_AFTER = {
    "key": """action cache column dict done goal image info input obs observation output reward
        sensor sort state target time""",
    "pass": "band backward first forward high low multi one second single two",
    "pin": """adc analog brake button clock cs dac data digital dir direction enable encoder gpio
        heater input led motor output pwm relay reset rx sensor servo step trigger tx""",
    "token": "bos end eos mask pad start stop",
}
_KEY_AND_VALUE = re.compile(
    r"""(?<![\w.-])(?=(?P<key>[\w.-]{1,80}+)(?P<sign>["']?[ \t]*[=:][ \t]*|[ ])
    (?P<value>"[^"\n]*"|'[^'\n]*'|\{[^}\n]*\}
    |(?:(?:Basic|Bearer|Digest|Token)[ ])?[^\s;&,'")]+))
    """,
    re.VERBOSE,
)
_FORMS = [
    re.compile(pattern)
    for pattern in (
        r"://[^\s/:]*:(?!\d+[/?])([^\s'\"]+)@",
        r"\bhttps?://([^\s/:@'\"]+)@",
        r"(?<![^\s'\"=])[\w.-]++:(?!//)([^\s'\"]+)@[\w.-]",
        r"\b(?:[Bb]earer|Basic) ((?![a-z]+\b)[\w.~+/=-]{6,})",
        r"\b((?:gh[pousr]_|github_pat_|glpat-|hf_|sk-|sk_live_|xox[abp]-|AKIA|eyJ)[\w.-]{16,})",
        r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*-----|$))",
    )
]
# PyYAML quotes a part of the line at fault, and takes a value that starts with * or ! for a name.
_YAML_QUOTES = re.compile(
    r"""(?s)(", line \d+, column \d+):\s.{0,200}?\s\^(?!\S)"""
    r"""|(undefined alias|for the tag|undefined tag handle) (?:'[^']*'|"[^"]*")"""
)
# Shorter values turn up in messages by chance, and so do words that are part of longer ones.
_SHORTEST, _UNMISTAKABLE, _DEEPEST = 3, 7, 32

_remembered: set[str] = set()


def is_secret(key: object, value: object = "text") -> bool:
    """Whether a value under that key is a secret, however the key is spelled."""
    if value is None or isinstance(value, bool) or (isinstance(value, str) and not value):
        return False
    spaced = re.sub("(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", str(key))
    words = re.findall("[a-z]+", spaced.lower())
    if _ANYWHERE.search("".join(words)):
        return True
    while words and words[-1] in _FILLER_WORDS.split():
        words.pop()
    if not words or isinstance(value, float):
        return False
    *before, last = words
    if last not in _SECRET_WORDS.split():
        return last.endswith(("pwd", "token")) or last in ("dbpass", "userpass", "userpin")
    if last.endswith("s") and last != "pass" and not _texts(value):
        return False
    ordinary = _ORDINARY_AFTER.get(last, _ORDINARY_AFTER.get(last[:-1], ""))
    return not (before and before[-1] in ordinary.split())


def public(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments without their secrets. An object becomes a stand-in that describes it."""
    secrets = set(_secrets(arguments))
    return {key: _public(key, value, secrets, 0) for key, value in arguments.items()}


def secret_keys(arguments: Mapping[str, Any]) -> list[str]:
    """Those of the arguments that hold a secret, at any depth."""
    secrets = set(_secrets(arguments))
    return [
        key
        for key, value in arguments.items()
        if any(_secrets({key: value})) or any(_without(t, secrets) != t for t in _texts(value))
    ]


def remember(arguments: Mapping[str, Any]) -> None:
    """From now on, `redacted` hides the values of these arguments' secrets."""
    _remembered.update(list(_secrets(arguments)))


def masked(text: str) -> str:
    """The text without what has the form of a secret. This is the same in every process."""
    for start, end in reversed(_spans(text)):
        text = text[:start] + HIDDEN + text[end:]
    return text


def redacted(message: str) -> str:
    """The message without any secret."""
    unquoted = _YAML_QUOTES.sub(lambda found: found[1] or found[2], message)
    return masked(_without(unquoted, set(_remembered)))


def conceal(error: BaseException | None) -> None:
    """Take the secrets out of an exception and of its causes, since a traceback prints them all."""
    chain = [error]
    for link in chain:
        if link is None:
            continue
        members = link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        chain += [e for e in (link.__cause__, link.__context__, *members) if e not in chain]
        if hasattr(link, "__notes__"):
            link.__notes__ = [redacted(str(note)) for note in link.__notes__]
        if (text := redacted(str(link))) == str(link):
            continue
        link.args = (text,)
        for name in ("strerror", "filename", "filename2", "msg", "text"):
            if isinstance(link, OSError | SyntaxError | ImportError) and getattr(link, name, None):
                setattr(link, name, redacted(str(getattr(link, name))))
        if redacted(str(link)) != str(link) and (kind := type(link)).__module__ != "builtins":
            # Its own __str__ builds the text from other attributes.
            body = {"__str__": BaseException.__str__, "__module__": kind.__module__}
            link.__class__ = type(kind.__name__, (kind,), body | {"__slots__": ()})


@dataclass(frozen=True, repr=False)
class _StandIn:
    text: str

    def __repr__(self) -> str:
        return self.text


def _public(key: object, value: Any, secrets: set[str], depth: int) -> Any:
    if is_secret(key, value) or depth > _DEEPEST:
        return HIDDEN
    if isinstance(value, str):
        return masked(_without(value, secrets))
    if value is None or isinstance(value, Number):
        return value
    if isinstance(value, Mapping) or type(value) in (list, tuple):
        parts = [_public(name, part, secrets, depth + 1) for name, part in _parts(value)]
        if isinstance(value, Mapping):
            return dict(zip((_public("", k, secrets, 0) for k in value), parts, strict=True))
        return type(value)(parts)
    # An object's own repr may show any of its texts, under any name or under none.
    named = is_dataclass(value) or hasattr(value, "_fields")
    hidden = secrets if named or isinstance(value, Enum) else secrets | _texts(value)
    return _StandIn(masked(_without(without_addresses(repr(value)), hidden)))


def without_addresses(text: str) -> str:
    """An object's place in memory differs from process to process."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def _parts(value: Any) -> list[tuple[Any, Any]]:
    """What a value holds, each with the key that describes it."""
    if hasattr(value, "_asdict") and not isclass(value):
        value = value._asdict()
    if isinstance(value, Mapping):
        label = value.get("name", "")
        return [(label if key == "value" else key, part) for key, part in value.items()]
    if isinstance(value, list | tuple | set | frozenset):
        # A header may be a pair, and a password may follow its flag in a command line.
        before = ["", *(each if isinstance(each, str) else "" for each in value)]
        return [
            (key if re.fullmatch(r"[\w-]+" if len(value) == 2 else r"-[\w-]+", key) else "", part)
            for key, part in zip(before, value, strict=False)
        ]
    if isclass(value) or isroutine(value) or isinstance(value, PurePath | Enum):
        return []
    slots = [(name, getattr(value, name, None)) for name in getattr(value, "__slots__", ())]
    return [*getattr(value, "__dict__", {}).items(), *slots]


def _leaves(value: Any) -> Iterator[tuple[bool, Any]]:
    """Each text and number inside a value, with whether it lies under a secret's key."""
    waiting, seen = [(False, value, 0)], set[tuple[bool, int]]()
    for secret, each, depth in waiting:
        if isinstance(each, str | bytes | Number):
            yield secret, each.decode(errors="replace") if isinstance(each, bytes) else each
        elif (secret, id(each)) not in seen and depth <= _DEEPEST:
            seen.add((secret, id(each)))
            # An object may refer to a whole program, so it is not followed far.
            deeper = depth + (1 if isinstance(each, Mapping | list | tuple) else _DEEPEST // 3)
            waiting += [
                (secret or (bool(key) and is_secret(key, part)), part, deeper)
                for key, part in _parts(each)
            ]


def _texts(value: Any) -> set[str]:
    return {leaf for _, leaf in _leaves(value) if isinstance(leaf, str)}


def _secrets(arguments: Mapping[str, Any]) -> Iterator[str]:
    for secret, leaf in _leaves(arguments):
        if secret and not isinstance(leaf, bool):
            yield str(leaf)
        if isinstance(leaf, str):
            yield from (leaf[start:end] for start, end in _spans(leaf))
            if secret and leaf.startswith(("Basic ", "Bearer ", "Token ")):
                yield leaf.partition(" ")[2]


def _spans(text: str) -> list[tuple[int, int]]:
    """Where the text has the form of a secret, in order and without overlaps."""
    spans = [found.span(1) for form in _FORMS for found in form.finditer(text)]
    for found in _KEY_AND_VALUE.finditer(text):
        key, sign, value = found["key"], found["sign"], found["value"]
        # In a sentence, a word before a colon or a space is seldom a key.
        assigns = sign.strip() != ":" or "-" in key or _ANYWHERE.search(key.lower())
        if not (key.startswith("--") if sign == " " else assigns):
            continue
        if value in ("VALUE", "None", "True", "False") or value.startswith("..."):
            continue
        if sign == "=" and not key.startswith("-"):
            # The name of a grid's task joins its file's name and its arguments by hyphens.
            key = key.rpartition("-")[2]
        number = re.fullmatch(r"-?\d*\.\d+|\d+", value)
        if is_secret(key, (float if "." in value else int)(value[:99]) if number else value):
            quoted = value[0] in "'\"{"
            spans.append((found.start("value") + quoted, found.end("value") - quoted))
    merged: list[tuple[int, int]] = []
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if merged and start <= merged[-1][1]:
            start, end = merged[-1][0], max(end, merged.pop()[1])
        merged.append((start, end))
    return merged


def _without(text: str, secrets: set[str]) -> str:
    spellings = {
        spelling
        for secret in secrets
        for plain in (secret, unquote(secret))
        for spelling in (plain, repr(plain)[1:-1], quote(plain, "", errors="replace"))
    } | {quote_plus(secret, errors="replace") for secret in secrets}
    for each in sorted(spellings, key=len, reverse=True):
        if len(each) >= _UNMISTAKABLE:
            text = text.replace(each, HIDDEN)
        elif len(each) >= _SHORTEST and each in text:
            text = re.sub(rf"(?<![^\W_]){re.escape(each)}(?![^\W_])", HIDDEN, text)
    return text


def _redact_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = redacted(record.getMessage()), ()
    return True


logging.getLogger("distrl").addFilter(_redact_record)
