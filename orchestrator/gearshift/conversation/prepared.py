# ruff: noqa: RUF001
"""Replies that need no model, and the rules for when one may be given."""

from __future__ import annotations

import asyncio
import re
import unicodedata
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from gearshift._util import threads
from gearshift.conversation.sentences import sentences
from gearshift.errors import ConfigError
from gearshift.types.conversation import PreparedReply

_LONGEST = 1_000
_IN_A_NUMBER = re.compile(r"(?<=\d)[.,:/-](?=\d)|(?<!\w)[-.](?=\d)|(?<=\d)%")
_GREETING = r"(?:hello|hi|hey|good ?(?:morning|afternoon|evening|night|bye)|bye|你好|您好|再见|नमस्ते)(?: ?there)?"
_ASKING = r"(?:wh(?:o|at|en|ere|ich|y)|how|is|are|was|can|could|do|does|did|will|would|should|i (?:need|want))\b"
_CLAUSE_END = re.compile(rf"[.,;:!?](?=\s)|[\n，。；！？।]|^(\s*{_GREETING})\s+(?={_ASKING})", re.IGNORECASE)
"""A transcript may have no punctuation, so an opening greeting also ends where a question begins."""
_ONLY_GREETING = re.compile(_GREETING)
_ANY_HELP = re.compile(
    r"(?:(?:is there|do you need|let me know if you need) )?anything(?: else)?"
    r"(?: I can (?:do for|help|assist)[\w ]*)?\W*$"
    r"|(?:can|may) I (?:help|assist)(?: you)?(?: with anything(?: else)?)?(?: today)?\W*$",
    re.IGNORECASE,
)
_OPEN_QUESTION = re.compile(r"\W*(?:who|what|when|where|which|why|how)\b(?! about| does .* sound)", re.IGNORECASE)
_OFFER = re.compile(r"\b(?:if you(?:'d| would)? (?:like|want)|let me know|shall (?:i|we)|confirm)\b", re.IGNORECASE)
_ANSWER = re.compile(
    r"(?:yes|yeah|yep|yup|ok|okay|sure|fine|alright|allright|right|correct|please|goahead|doit|do|soundsgood|perfect"
    r"|great|confirm|no|nope|nah|dont|cancel|stop|nevermind|ja|nein|oui|non|sí|si|好|是|对|行|可以|不|हाँ|हां|जी|नहीं|ठीकहै)"
    r"(?:please|thanks|thankyou|doit|do|goahead|it|that|的|啊|吧|要|用|हाँ|हां|नहीं)*"
)


def normalize(text: str) -> str:
    """`text` without case, spacing or punctuation. That inside numbers stays, so 1.5 is not 15."""
    text = unicodedata.normalize("NFKC", text).casefold()
    kept = {found.start() for found in _IN_A_NUMBER.finditer(text)}
    return "".join(each for at, each in enumerate(text) if unicodedata.category(each)[0] not in "PZC" or at in kept)


class PreparedReplies:
    """A conversation's prepared replies, by utterance."""

    def __init__(self, replies: Mapping[Any, Any] | None) -> None:
        if not isinstance(replies, Mapping | None):
            raise ConfigError("replies must map utterances to replies, such as {'hello': 'Hi!'}.")
        self._entries: list[tuple[tuple[str, ...], PreparedReply]] = []
        self._exact: dict[str, int] = {}
        for number, (key, reply) in enumerate((replies or {}).items()):
            utterances = key if isinstance(key, tuple) and key else (key,)
            for each in utterances:
                if not isinstance(each, str) or len(each) > _LONGEST or not normalize(each):
                    raise ConfigError(f"replies has the key {key!r:.80}. Give words, of up to {_LONGEST:,} characters.")
                if self._exact.setdefault(normalize(each), number) != number:
                    raise ConfigError(f"Two replies are given for {each!r}, ignoring case and punctuation. Drop one.")
            self._entries.append((utterances, reply if isinstance(reply, PreparedReply) else PreparedReply(reply)))

    async def prepare(self, write: Callable[[str], Awaitable[str]]) -> None:
        """Have the missing replies written and the payloads made, side by side."""

        async def complete(number: int) -> None:
            utterances, reply = self._entries[number]
            text = reply.text or await write(utterances[0])
            payload = await threads.call(reply.payload, text) if callable(reply.payload) else reply.payload
            self._entries[number] = utterances, replace(reply, text=text, payload=payload)

        unready = [at for at, (_, reply) in enumerate(self._entries) if not reply.text or callable(reply.payload)]
        for outcome in await asyncio.gather(*map(complete, unready), return_exceptions=True):
            if outcome:
                raise outcome

    def find(self, utterance: str, last_heard: str) -> PreparedReply | None:
        """The reply to an utterance, unless that may be an answer to `last_heard`, the assistant's last reply."""
        if not self._entries or len(utterance) > _LONGEST:
            return None
        words = normalize(utterance)
        if last_heard and _ANSWER.fullmatch(words):
            return None
        number = self._exact.get(words)
        for utterances, reply in self._entries if number is None else [self._entries[number]]:
            if number is not None or _accepts(reply, utterance):
                asks = any(_is_question(each) or _OPEN_QUESTION.match(each) for each in utterances)
                return reply if asks or _ONLY_GREETING.fullmatch(words) or not _proposes(last_heard) else None
        return None


def _accepts(reply: PreparedReply, utterance: str) -> bool:
    """Whether `match` takes every clause, so that a loose one cannot swallow the question after a greeting."""
    clauses = [clause.strip() for clause in _CLAUSE_END.split(utterance) if clause and normalize(clause)]
    return reply.match is not None and all(map(reply.match, clauses if len(clauses) > 1 else [utterance]))


def _is_question(sentence: str) -> bool:
    return any(mark in sentence[-4:] for mark in "?？؟")


def _proposes(reply: str) -> bool:
    """Whether it makes an offer, or asks something that yes or no could answer. "Anything else?" proposes nothing."""
    return any(
        _OFFER.search(each) or (_is_question(each) and not _OPEN_QUESTION.match(each))
        for each in sentences(reply[-_LONGEST:])
        if not _ANY_HELP.match(each)
    )
