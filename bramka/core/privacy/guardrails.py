"""Guardrails check content, as the gate checks actions. Each allows, masks or blocks, and one that raises blocks."""

import re
import unicodedata
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal, get_args

from bramka.core.base.errors import require
from bramka.core.base.models import Model
from bramka.core.privacy import personal
from bramka.core.privacy.hidden import sought_in_results
from bramka.core.privacy.masking import MASK

Source = Literal["input", "result", "answer"]
"""The task and chat messages; tool results and briefings; the model's own text."""
SOURCES: tuple[Source, ...] = get_args(Source)

_INVISIBLE = re.compile("[\xad\u200b-\u200f\u202a-\u202e\u2060-\u2064\ufeff]")


@dataclass(frozen=True, kw_only=True)
class Content:
    """What a guardrail checks, as a `Classifier`'s function gets it.

    Attributes:
        text: The content, as the guardrails before this one let it through.
        source: "input" for the task and chat messages, "result" for tool results and briefings, or "answer" for the
            model's own text.
        tool: The tool whose result it is, if it is one.
        context: The caller's trusted data.
    """

    text: str
    source: Source
    tool: str | None = None
    context: Mapping[str, Any]


@dataclass(frozen=True)
class Mask:
    """A classifier's ruling: let other text through in place of the content.

    Attributes:
        text: What replaces the whole content.
    """

    text: str


@dataclass(frozen=True)
class Block:
    """A classifier's ruling: let nothing through.

    Attributes:
        reason: Why. It goes on record, so it should not quote the content. The model does not get it.
    """

    reason: str = ""


Ruling = Mask | Block | None


@dataclass(frozen=True, kw_only=True)
class _Guardrail:
    on: Collection[Source] = SOURCES

    def __post_init__(self) -> None:
        require(self, _is_choice(self.on, SOURCES), f"on must be a list of some of {', '.join(SOURCES)}")

    @property
    def label(self) -> str:
        return type(self).__name__

    def required_checks(self) -> list[str]:
        """What it does, in words that a run freezes. A deploy can add to a run's checks, and drop none."""
        return [f"{self.label}{task} on {source}" for task in self._tasks() for source in self.on]

    def _tasks(self) -> list[str]:
        return [""]


@dataclass(frozen=True, kw_only=True)
class _Finder(_Guardrail):
    kinds: Collection[personal.Kind] = personal.KINDS
    regions: Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        personal.load_validators()
        require(self, _is_choice(self.kinds, personal.KINDS), f"kinds must list some of {', '.join(personal.KINDS)}")
        require(self, all(map(personal.is_region, self.regions)), 'regions must list country codes, such as ["PL"]')

    def find(self, text: str) -> list[personal.Found]:
        return personal.find(text, self.kinds, self.regions)

    def _tasks(self) -> list[str]:
        return [f" for {kind}" for kind in [*self.kinds, *(f"{region} phone" for region in self.regions)]]


@dataclass(frozen=True, kw_only=True)
class PrivacyRouter(_Finder):
    """Once it finds personal data, the run uses only models with `sees_personal_data=True`.

    It looks before any masking, so masked data counts too. From then on, a model that is not marked is skipped in a
    `Fallback`, and gives way to the agent's model for summaries and reflection. If it is a classifier, the content is
    blocked. If it is the agent's only model, the run ends as `privacy`.

    Attributes:
        kinds: What it finds: some of "email", "iban", "card", "pesel" and "phone". By default, all five.
        regions: Countries, such as "PL", whose phone numbers are found without their country code too.
        on: What it checks: some of "input", "result" and "answer". By default, all three.

    Raises:
        DefinitionError: An option is not one of its choices.
        SetupError: The extra `bramka[guardrails]` is not installed.
    """


@dataclass(frozen=True, kw_only=True)
class PersonalData(_Finder):
    """Replaces personal data with placeholders that are stable within a run, or blocks what holds any.

    A placeholder is turned back into its value only in an argument that is marked `Restored`.

    A placeholder looks like `[EMAIL_3f9a2c1b07]`. It is the same for every spelling of a value, and different in each
    run. Values are found in JSON escapes too.

    - An `email` is whatever `email-validator` accepts.
    - A `card` has 13 to 19 digits, starts with 2 to 6, is whole or grouped as on a card, and passes the Luhn check.
    - An `iban` has its country's layout and check digits. A Polish one is also found without `PL`.
    - A `pesel` has a valid date and check digit.
    - A `phone` is valid for `phonenumbers`, with a country code or in one of `regions`.

    Names, postal addresses and disguised values are not found. UUIDs, hashes, dates, times, IP addresses and ids that
    mix letters and digits are left alone. About one bare long number in ten passes a check by chance, and is masked.
    The libraries confirm about 200 candidates in a text, and 500 more for each megabyte. Any further candidate is
    masked if it fits the pattern and the check digits.

    Attributes:
        action: "mask" or "block".
        kinds: What it finds: some of "email", "iban", "card", "pesel" and "phone". By default, all five.
        regions: Countries, such as "PL", whose phone numbers are found without their country code too.
        on: What it checks: some of "input", "result" and "answer". By default, all three.

    Raises:
        DefinitionError: An option is not one of its choices.
        SetupError: The extra `bramka[guardrails]` is not installed.

    Example:
        >>> guardrail = PersonalData(kinds=["email", "phone"], regions=["PL"])
    """

    action: Literal["mask", "block"] = "mask"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, self.action in ("mask", "block"), 'action must be "mask" or "block"')


@dataclass(frozen=True)
class BlockedTopics(_Guardrail):
    """Blocks content that holds one of a topic's phrases, or masks the phrase.

    Phrases match across line breaks, and despite zero-width and full-width characters. A paraphrase gets past them, so
    use a `Classifier` for meaning.

    Attributes:
        topics: Each topic's phrases. They match whole words in any letter case, and `*` stands for the rest of a word.
        action: "block" or "mask".
        on: What it checks: some of "input", "result" and "answer". By default, all three.

    Raises:
        DefinitionError: A topic has no phrases, or an option is not one of its choices.

    Example:
        >>> guardrail = BlockedTopics({"legal advice": ["lawsuit", "litigat*"]}, on=["input"])
    """

    topics: Mapping[str, Sequence[str]]
    _: KW_ONLY
    action: Literal["block", "mask"] = "block"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, self.action in ("mask", "block"), 'action must be "block" or "mask"')
        listed = isinstance(self.topics, Mapping) and self.topics and all(map(_is_phrases, self.topics.values()))
        require(self, listed, 'give each topic a list of phrases, as in {"legal advice": ["lawsuit", "sue"]}')

    def check(self, content: Content) -> Ruling:
        """`Block` or `Mask` if `content` holds one of the phrases, and otherwise `None`."""
        text = plain = _normal(content.text)
        for topic, pattern in self._patterns.items():
            if self.action == "mask":
                text = pattern.sub(MASK, text)
            elif pattern.search(text):
                return Block(f"it touches on {topic}")
        return None if text == plain else Mask(text)

    @cached_property
    def _patterns(self) -> dict[str, re.Pattern[str]]:
        def pattern(phrase: str) -> str:
            words = (re.escape(word.rstrip("*")) + r"\w*" * word.endswith("*") for word in _normal(phrase).split())
            return r"(?:\s|\\[nrt])+".join(words)

        # In a result that is JSON, a line break is spelt with a letter.
        return {
            topic: re.compile(rf"(?:(?<!\w)|(?<=\\[nrt]))(?:{'|'.join(map(pattern, phrases))})(?!\w)", re.IGNORECASE)
            for topic, phrases in self.topics.items()
        }

    def _tasks(self) -> list[str]:
        return [f" for {topic}" for topic in self.topics]


@dataclass(frozen=True)
class Classifier(_Guardrail):
    """Your own check: a function that returns `Block`, `Mask` or `None`, or a model that judges by `policy`.

    A function has 20 seconds, and any other return value blocks. If it replaces part of a `Sensitive` value, the rest
    of that value is no longer recognised.

    A model gets one request for each piece of content, which counts towards the run's budgets. A long text goes in up
    to 25 overlapping parts, and a longer one is blocked. So is any text if the model gives no verdict, or stays
    unavailable for two minutes.

    Attributes:
        name: What the audit log calls it.
        judge: A function of the `Content`, sync or async, or a `Model`. If it raises or times out, that blocks.
        policy: Tells a model what to block. It is not for a function.
        on: What it checks: some of "input", "result" and "answer". By default, all three.

    Raises:
        DefinitionError: It has no name, a model has no policy, or a function has one.

    Example:
        >>> guardrail = Classifier("internal", lambda content: Block() if "CONFIDENTIAL" in content.text else None)
    """

    name: str
    judge: Callable[[Content], Ruling | Awaitable[Ruling]] | Model
    _: KW_ONLY
    policy: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, isinstance(self.name, str) and self.name.strip(), "give it a name first, for the record")
        if isinstance(self.judge, Model):
            require(self, isinstance(self.policy, str) and self.policy.strip(), "a model needs policy=, what to block")
        else:
            require(self, callable(self.judge), "the judge must be a function or a Model, such as Claude(name)")
            require(self, not self.policy, "policy= is for a model, and this judge is a function")

    @property
    def label(self) -> str:
        return self.name


Guardrail = PrivacyRouter | PersonalData | BlockedTopics | Classifier


def in_order(guardrails: Sequence[Guardrail], source: Source) -> list[Guardrail]:
    """Personal data is dealt with first, so that no classifier sees what it may not."""
    covering = (guardrail for guardrail in guardrails if source in guardrail.on)
    return sorted(covering, key=lambda one: (not isinstance(one, PrivacyRouter), not isinstance(one, PersonalData)))


def inherited(checks: tuple[str, ...], own: Collection[str]) -> list[Guardrail]:
    """What stands in a sub-agent for the `checks` of the runs above it that are not among its `own`.

    Only those for personal data in results are inherited.
    """
    unmet = set(checks).difference(own)
    return [one for one in _result_finders(checks) if unmet.intersection(one.required_checks())]


@lru_cache(maxsize=256)
def _result_finders(checks: tuple[str, ...]) -> tuple[Guardrail, ...]:
    sought = {finder: sought_in_results(checks, finder.__name__) for finder in (PrivacyRouter, PersonalData)}
    on: tuple[Source] = ("result",)
    return tuple(finder(kinds=one.kinds, regions=one.regions, on=on) for finder, one in sought.items() if one.kinds)


def _normal(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))


def _is_choice(chosen: object, offered: Sequence[str]) -> bool:
    return isinstance(chosen, list | tuple | set | frozenset) and bool(chosen) and all(c in offered for c in chosen)


def _is_phrases(phrases: object) -> bool:
    listed = phrases if isinstance(phrases, list | tuple | set) else ()
    return bool(listed) and all(isinstance(phrase, str) and _normal(phrase).strip("* \t\n") for phrase in listed)
