import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gearshift.conversation.sentences import SentenceSplitter

CASES = [
    "It costs 3.50 dollars.| Pay by 1.5.2027.| Thanks!",
    "Dr. Rao and Mrs. Li live on Elm St. near us.| They moved.",
    "Bring fruit, e.g. Apples, pears, etc. and a knife.| Then rest.",
    "We open at 9 a.m. Monday and shut at 5 p.m.| Is that fine?",
    "J. A. Smith joined the U.S. Army.| He left the U.S.| It was 1990.",
    "Gen. Lee met Sen. Diaz at 5 p.m.| Tomorrow they leave.",
    "No.| Take bus No. 5 today.",
    "See example.com/a?b=1 or mail a@b.org.| Bye",
    'He said "Go."| "Why?" she asked.| Really?!| Well... maybe.',
    "Steps:|\n1. Mix it.|\n2. Bake it.",
    "The answer is 42.| Next.",
    "你好。|价格是3.5元！|好吗？|他说：“走吧。”|然后走了。",
    "好!|走吧",
    "Ihr Termin ist am 14. März um neun.| Wir sind im 3. Stock, Raum Nr. 5.| Danke.",
    "Vi ses den 2. maj.| I am 14.| Next year I am 15.| Good.",
    "**1. Mix it.**|\n### 2. Bake it.|\n**3.** Eat it.|\n- 4. Rest.",
    "ሰላም ነው።| እንዴት ነህ፧| ደህና ነኝ።",
    "မင်္ဂလာပါ၊ ဆရာ။|နေကောင်းလား။",
    "Բարև ձեզ։| Ինչպես եք։",
    "សួស្តី។| សុខសប្បាយទេ។",
    "３．５です．|はい",
    "नमस्ते।| डॉ. शर्मा यहाँ हैं।| क्या आप आएँगे?| ठीक है॥",
]


def split(pieces):
    splitter = SentenceSplitter()
    return [each for piece in pieces for each in splitter.feed(piece)] + splitter.flush()


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("size", [1, 3, 1_000])
def test_ends_are_found_however_the_text_is_chunked(case, size):
    text = case.replace("|", "")
    found = split(text[at : at + size] for at in range(0, len(text), size))
    assert [each.text for each in found] == [each.strip() for each in case.split("|")]


@pytest.mark.parametrize("text", ["Hello there. ", "Ready? ", "你好。", "नमस्ते।", "A line\n"])
def test_a_sentence_does_not_wait_for_the_next(text):
    assert [each.text for each in SentenceSplitter().feed(text)] == [text.strip()]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.text('aB1 .!?"”“。।…\n', max_size=6), max_size=20))
def test_nothing_is_lost_or_repeated_and_offsets_are_right(pieces):
    text, found = "".join(pieces), split(pieces)
    assert re.findall("[aB]", "".join(each.text for each in found)) == re.findall("[aB]", text)
    assert "".join(each.text for each in found).count("1") == text.count("1")
    assert all(re.search(r"\w", each.text) for each in found)
    assert all(text.startswith(each.text, each.start) for each in found)


@pytest.mark.parametrize("unit", [".", "etc. ", " ", "a"])
def test_text_is_not_read_again_as_more_arrives(unit):
    splitter = SentenceSplitter()
    splitter.feed("It etc.")
    for _ in range(2_000):
        splitter.feed(unit)
        assert len(splitter._undecided) < 40


@pytest.mark.parametrize("aside", ["---", "**1.", "### 2.", "😀", "```", "| --- | --- |", "..."])
def test_every_sentence_has_a_word_to_say(aside):
    assert [each.text for each in split(f"Hello.\n{aside}\n42.\n{aside}")] == ["Hello.", "42."]


@pytest.mark.parametrize(
    "first", ["Das kostet z. B. drei Euro.", "Es ist am 14. 3. 2027.", "Am 14.03. um neun.", "Ihr 3. Versuch war gut."]
)
def test_dates_ordinals_and_spaced_abbreviations_stay_whole(first):
    splitter = SentenceSplitter()
    heard = [each for letter in f"{first} Danke." for each in splitter.feed(letter)] + splitter.flush()
    assert [each.text for each in heard] == [first, "Danke."]
