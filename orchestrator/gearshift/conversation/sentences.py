# ruff: noqa: RUF001
"""A splitter of streamed text into sentences, each as soon as its end is certain, in linear time."""

from __future__ import annotations

import re

from gearshift.events import Sentence

_FULL_STOPS = "。｡।॥"
_UNSPACED = f"{_FULL_STOPS}！？"
"""These end a sentence whether or not a space follows."""
_OPENERS, _CLOSERS = "“‘「『（《([", "”’」』）》)]"
_MARKS = re.compile(rf"\n|([.!?…؟۔{_UNSPACED}]{{1,8}})([\"'»*{re.escape(_CLOSERS)}]{{0,4}})")
_LAST_WORD = re.compile(r"[\w.\u0900-\u0963]*\Z")
_NEXT_WORD = re.compile(r"\s*[\"'“‘(]?(\w*)(.?)", re.DOTALL)
_INITIALS = re.compile(r"[A-Z]|(?:[^\W\d_]{1,2}\.)+[^\W\d_]")
_HAN = re.compile(r"[\u3040-\u9fff]")
_REACH = 24
"""Characters on either side of a mark that can bear on whether it ends a sentence."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_NEVER_LAST = _words("mr mrs ms mx dr prof rev capt lt sgt mt vs cf e.g i.e डॉ प्रो श्री पं")
_SOMETIMES_LAST = _words(
    "etc inc ltd co corp dept jr sr st ave rd blvd apt approx est min hr hrs oz lb lbs ft al "
    "jan feb apr jun jul aug sep sept oct nov dec mon tue tues thu thur thurs fri gen sen rep gov col hon fr रु"
)
_BEFORE_NUMBERS = _words("no nos fig vol ch p pp ext tel rs mar")
_OPENING_WORDS = _words(
    "A After Also An And Anything Are As At Before But Can Could Did Do Does For He Her Here His How However I If In "
    "Is It Its Let My No Now On Our Please Shall She Should So Thank Thanks That The Their Then There These They This "
    "Those Today Tomorrow Was We What When Where Which Who Why Will Would Yes You Your Bring Don Enjoy Have Just See"
)


class SentenceSplitter:
    def __init__(self) -> None:
        self._parts: list[str] = []
        self._recent = ""
        """The end of `_parts`, less any space that the sentence begins with."""
        self._undecided = ""
        """From a mark onwards, while too little has followed it."""
        self._start = 0

    def feed(self, delta: str) -> list[Sentence]:
        text, self._undecided = self._undecided + delta, ""
        whole: list[Sentence] = []
        at = 0
        for mark in _MARKS.finditer(text):
            self._take(text[at : mark.start()])
            after = text[mark.end() : mark.end() + _REACH]
            ends = self._ends(mark[1], mark[2], after) if mark[1] else True
            if ends is None and len(after) < _REACH:
                self._undecided = text[mark.start() :]
                return whole
            self._take(mark[0])
            at = mark.end()
            if ends is not False:
                whole += self.flush()
        self._take(text[at:])
        return whole

    def flush(self) -> list[Sentence]:
        """The text has ended or paused, so what is left of it is a sentence."""
        text = "".join(self._parts) + self._undecided
        self._parts, self._recent, self._undecided = [], "", ""
        self._start += len(text)
        return [Sentence(text.strip(), self._start - len(text.lstrip()))] if text.strip() else []

    def _take(self, text: str) -> None:
        self._parts.append(text)
        self._recent = (self._recent + text if self._recent else text.lstrip())[-_REACH:]

    def _ends(self, marks: str, closers: str, after: str) -> bool | None:
        """None when that depends on text still to come."""
        if any(mark in _UNSPACED for mark in marks):
            return True if after or (marks[-1] in _FULL_STOPS and not self._is_quoting(closers)) else None
        if not after:
            return None
        if not after[0].isspace():
            return marks[-1] in "!?" and bool(_HAN.match(after))
        following = _NEXT_WORD.match(after)
        assert following
        word, rest = following.groups()
        if marks == "." and not closers:
            return self._ends_at_dot(word, rest)
        if (marks[-1] in "…." and len(marks) + (marks == "…") > 1) or (closers and marks != "."):
            return not word[:1].islower() if word or rest else None  # "Well... maybe", and '"Why?" she asked'
        return True

    def _ends_at_dot(self, following: str, rest: str) -> bool | None:
        found = _LAST_WORD.search(self._recent)
        word = found[0] if found else ""
        if word.lower() in _NEVER_LAST or (word == self._recent and word.isdecimal() and len(word) < 3):
            return False  # a title, or the number of an item in a list
        if word.lower() in _SOMETIMES_LAST or _INITIALS.fullmatch(word):
            return following in _OPENING_WORDS and (len(following) > 1 or rest != ".") if rest else None
        if word.lower() in _BEFORE_NUMBERS:
            return not following[:1].isdecimal() if following or rest else None
        return True

    def _is_quoting(self, closers: str) -> bool:
        text = "".join(self._parts) + closers
        return sum(map(text.count, _OPENERS)) > sum(map(text.count, _CLOSERS)) or text.count('"') % 2 == 1


def sentences(text: str) -> list[str]:
    splitter = SentenceSplitter()
    return [each.text for each in (*splitter.feed(text), *splitter.flush())]
