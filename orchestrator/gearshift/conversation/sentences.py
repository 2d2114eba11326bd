# ruff: noqa: RUF001
"""A splitter of streamed text into sentences, each as soon as its end is certain, in linear time."""

from __future__ import annotations

import re

import regex

from gearshift.events import Sentence

_SPACED = ".!?…؟۔．․﹒"
"""These end a sentence only before a space. Unicode's other end marks do so wherever they stand."""
_OFTEN_DOUBLED = "！？‼⁇⁈⁉‽"
_OPENERS, _CLOSERS = "“‘「『（《([", "”’」』）》)]"
_MARKS = regex.compile(
    rf"\n|((?:(?!၊)[…\p{{Sentence_Terminal}}]){{1,8}})([\"'»*{re.escape(_CLOSERS)}]{{0,4}})"  # ၊ is Burmese's comma
)
_ITEM_NUMBER = re.compile(r"(?:[#>*_]|[-+] |\s)*\d{1,2}")
_BARE_ITEM = re.compile(r"(?:[#>*_]|[-+] |\s)++\d{1,2}[.)]")
_BEFORE_ORDINAL = re.compile(
    r"(?<!\bI )\b(?i:am|im|vom|zum|zur|beim|bis|ab|seit|der|die|das|de[nms]|(?:ihr|[mds]ein|unser|jed)(?:e[mnrs]?)?)"
    r" \d{1,3}\Z"
)
_DAY_AND_MONTH = re.compile(r"\d{1,2}\.\d{1,2}")
_IN_A_DATE = re.compile(r"\b\d{1,2}\. \d{1,2}\.(?: \d{4}\D)?\Z")
_LAST_WORD = re.compile(r"[\w.\u0900-\u0963]*\Z")
_NEXT_WORD = re.compile(r"\s*[\"'“‘(]?(\w*)(.?)", re.DOTALL)
_INITIALS = re.compile(r"[A-Z]|(?:[^\W\d_]{1,2}\.)+[^\W\d_]")
_HAN = re.compile(r"[\u3040-\u9fff]")
_REACH = 24
"""Characters on either side of a mark that can bear on whether it ends a sentence."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_NEVER_LAST = _words("mr mrs ms mx dr prof rev capt lt sgt mt vs cf e.g i.e bzw ggf evtl inkl sra mme डॉ प्रो श्री पं")
_SOMETIMES_LAST = _words(
    "etc inc ltd co corp dept jr sr st ave rd blvd apt approx est min hr hrs oz lb lbs ft al "
    "jan feb apr jun jul aug sep sept oct nov dec mon tue tues thu thur thurs fri gen sen rep gov col hon fr रु"
)
_BEFORE_NUMBERS = _words("no nos fig vol ch p pp ext tel rs mar nr ca")
_MONTHS = _words(
    "Januar Jänner Februar März April Mai Juni Juli August September Oktober November Dezember Jahrhundert"
)
"""German writes these with a capital, after a number with a dot."""
_OPENING_WORDS = _words(
    "A After Also An And Anything Are As At Before But Can Could Did Do Does For He Her Here His How However I If In "
    "Is It Its Let My No Now On Our Please Shall She Should So Thank Thanks That The Their Then There These They This "
    "Those Today Tomorrow Was We What When Where Which Who Why Will Would Yes You Your Bring Don Enjoy Have Just See"
)


class SentenceSplitter:
    """A reader of one turn's text, which gives each sentence once it is known to have ended."""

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
        """What is left as a sentence, if it has a word to say, now that the text has ended or paused."""
        text = "".join(self._parts) + self._undecided
        self._parts, self._recent, self._undecided = [], "", ""
        self._start += len(text)
        has_word = any(map(str.isalnum, text)) and not _BARE_ITEM.fullmatch(text.strip())
        return [Sentence(text.strip(), self._start - len(text.lstrip()))] if has_word else []

    def _take(self, text: str) -> None:
        self._parts.append(text)
        self._recent = (self._recent + text if self._recent else text.lstrip())[-_REACH:]

    def _ends(self, marks: str, closers: str, after: str) -> bool | None:
        """Whether these marks end a sentence, or None when that depends on text still to come."""
        if any(mark not in _SPACED for mark in marks):
            return (
                True if after or (marks[-1] not in _SPACED + _OFTEN_DOUBLED and not self._is_quoting(closers)) else None
            )
        if not after:
            return None
        if not after[0].isspace():
            return marks[-1] in "!?．" and bool(_HAN.match(after))
        following = _NEXT_WORD.match(after)
        assert following
        word, rest = following.groups()
        if marks == "." and _ITEM_NUMBER.fullmatch(self._recent):
            return False
        if marks == "." and not closers:
            return self._ends_at_dot(word, rest)
        if (marks[-1] in "…." and len(marks) + (marks == "…") > 1) or (closers and marks != "."):
            return not word[:1].islower() if word or rest else None  # "Well... maybe", and '"Why?" she asked'
        return True

    def _ends_at_dot(self, following: str, rest: str) -> bool | None:
        found = _LAST_WORD.search(self._recent)
        word = found[0] if found else ""
        if word.lower() in _NEVER_LAST:
            return False
        if len(word) == 1 and word in "zdu":  # "z. B.", "d. h.", "u. a."
            return not (len(following) == 1 and rest == ".") if rest else None
        if (word.isdecimal() and len(word) < 3) or _DAY_AND_MONTH.fullmatch(word):  # ordinals, in many languages
            if not rest:
                return None
            if following.isdecimal() and _IN_A_DATE.search(f"{self._recent}. {following}{rest}"):
                return False
            after_article = _BEFORE_ORDINAL.search(self._recent) and following not in _OPENING_WORDS
            return not (following[:1].islower() or following in _MONTHS or after_article)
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
