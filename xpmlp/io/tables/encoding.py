"""Which encoding a text is in.

chardet knows Unicode, and scores the code pages. On a few words its scores say little: it takes
Genève for Slovene, and Muğla for Icelandic. Spelling says more, since a vowel of one code page is
often a consonant of another. So Western text is known by its spelling, other text by a clear lead
in the scores, and the rest is refused.
"""

# ruff: noqa: RUF001

import codecs
import re
from collections.abc import Iterator
from itertools import filterfalse, islice
from operator import ne
from typing import Any, BinaryIO, NamedTuple

import chardet

UNICODE = "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"
PAGES = (
    *(f"cp125{i}" for i in range(8)),
    *("cp850", "cp852", "cp866", "cp874", "cp932", "cp949", "big5", "euc-jp", "gb18030"),
    *("iso8859-2", "koi8-r", "mac-roman"),
)
LEAST_SCORE, ENOUGH_WORDS = 0.025, 500
C, V = "[b-df-hj-np-tv-xz]", "[aeiouyáéíóúãõäöü]"
WESTERN = re.compile(
    rf"""(?ix) [äåéíóôöúüß] | á(?!en?\b) | à(?!{V}) | ñ(?={V}) | œ(?=[iu]) | (?<={V})ë
    | [çšž](?={V}) | (?<={V})[çšž] | \bšk | ã(?=[eo]) | (?<=[çh])ã | (?<=gr)ã | õ(?=e)
    | â(?=ch|[cgl]e|[mp]|t[eir]|n[cdgt]|n[ei][aco]) | î(?=t[er]|t\b|[lmn]e|ch)
    | (?<=[aeou])ï(?![aáou]) | (?<=o)û | û(?=ch|r\b|[lrt][eé]) | (?<=r)ð(?![et])
    | ê(?=[lmnquvx]) | (?<![ij])ê(?=ch|[st]?\b|t[erés]) | (?<=[io])ù\b | (?<=per|ant|men)ù\b
    | (?<={C})è(?!{V}|k|n[aiíouý]) | (?<=[iu])è(?=[cdgmnrstv]+[el]) | \bè\b
    | (?<=[cdhlrs])ì\b | (?<={C})ò(?!{V}) | (?<=[iu])ò\b
    | (?<!{V})[æø](?={C}|[yðþ]) | (?<=[bdgjmnrs])ø\b | (?<=[cgjlnrsx])ø | ø(?=r|er(ne)?\b)
    | ° | [’´](?!as?\b|os?\b) | [–—](?![aon]s?\b) | (?<![a-z])[“„‘«·•§\xa0]
    | [”“»…™®²€×±©\xa0](?![a-z]) | µ(?=[a-z]\b|mol) | (?<![a-z])[£¥¼½¾](?![a-zó])
    | (?<=[\dmn.])[³ºª](?![a-z]) | (?<![a-z])[¿¡](?=(?-i:[A-Z]))"""
)
"""Where Western languages have each character. Gdańsk would be Gdañsk, and Plzeň Plzeò."""
_is_garbled = re.compile(r"[À-ÿ]{4}|^(?!(.)\1*$)[^ -~]+$|[a-z][À-ÞŠŽ]|\w[À-ÞŠŽ][a-z]").search
"""Other scripts give words of nothing but accents, or with capitals inside."""
_mixes_scripts = re.compile("[a-zA-Z][\u0370-\u1dff\u2500-\uffff]").search
_is_noise = re.compile("[\x80-\x9f\u2502-\u2593\ufffd]").search
"""Control codes, pieces of boxes, and bytes that the page does not define."""


class Reading(NamedTuple):
    page: str
    words: list[str]
    score: float = 0.0
    language: str | None = None


def encoding_of(file: BinaryIO, usual: str | None) -> str:
    """`usual` is the encoding of files like this one. If it is not Western, it settles a doubt."""
    sample = _sample(file)
    found = chardet.detect_all(
        sample, True, include_encodings=[*UNICODE, *PAGES], compat_names=False
    )
    if (best := found[0]["encoding"]) is None:
        raise ValueError("it is not a table. Save it as CSV, Parquet or xlsx")
    if best in UNICODE:
        return str(best)

    def read(page: Any, *verdict: Any) -> Reading:
        return Reading(page, sample.decode(page, "replace").split(" "), *verdict)

    scored = [read(x["encoding"], x["confidence"], x["language"]) for x in found]
    scored += map(read, PAGES)
    western = next(reading for reading in scored if reading.page == "cp1252")
    first, second, *_ = *islice(_candidates(scored), 2), western, western
    plain = first if first.page == best and _is_clear(first, second) else None
    plain = western if _is_western(western, first, second) else plain
    if usual and not codecs.lookup(usual).name.startswith(("utf", "cp1252")):
        if plain and plain.words != read(usual).words:
            raise _doubt(read(usual), plain)
        return usual
    if not plain:
        raise _doubt(western, first, second, place=_are_odd(western.words).index(True))
    return plain.page


def _sample(file: BinaryIO) -> bytes:
    """The first block that shows Unicode, or else words that show each byte beyond ASCII."""
    seen, words = bytes(range(128)), dict[bytes, None]()
    while block := file.read(2**16) + file.readline(2**16):
        if not words and (b"\0" in block or _is_utf8(block)):
            return block
        if not block.isascii() and block.translate(None, seen):
            for word in filterfalse(bytes.isascii, re.split(rb'[,;"\s]', block)):
                if (new := word.translate(None, seen)) or len(words) < ENOUGH_WORDS:
                    words[word], seen = None, seen + new
    return b" ".join(words)


def _is_utf8(block: bytes) -> bool:
    return not block.isascii() and block.decode(errors="ignore").encode() == block


def _candidates(readings: list[Reading]) -> Iterator[Reading]:
    """Those that differ from the ones before them, and could be text."""
    for i, reading in enumerate(readings):
        words = reading.words
        mixed = 2 * sum(map(bool, map(_mixes_scripts, words))) > len(words)
        if not (mixed or any(map(_is_noise, words)) or words in (x.words for x in readings[:i])):
            yield reading


def _is_western(western: Reading, first: Reading, second: Reading) -> bool:
    """Whether nearly all the words that another page would change are spelt as Western ones."""
    leads = first.words == western.words
    n_disputed = sum(map(ne, western.words, (second if leads else first).words))
    return sum(_are_odd(western.words)) <= max(n_disputed / 4, leads * len(western.words) / 10)


def _is_clear(first: Reading, second: Reading) -> bool:
    """Whether the best score settles it. The fewer the words, the more of a lead may be chance."""
    if first.page == "cp1252":
        return first.language not in ("is", None) and first.score > 1.5 * second.score
    if first.page == "cp949" and re.search("[\u4e00-\u9fff]", "".join(first.words)):
        return False  # Chinese, read as Korean, gives such a mixture.
    n_words = len(first.words)
    return n_words > 1 and first.score > max(LEAST_SCORE, (2 + 10 / n_words) * second.score)


def _are_odd(words: list[str]) -> list[bool]:
    """Which words are not spelt as Western ones are."""
    # These letters are Icelandic, or else Turkish, which has no acute accents.
    icelandic = "ðþýÐÞÝ" * (5 * sum(bool({*"íóú"} & {*word}) for word in words) >= len(words))
    rests = ("".join(set(WESTERN.sub("", word)).difference(icelandic)) for word in words)
    return [not x.isascii() or bool(_is_garbled(w)) for w, x in zip(words, rests, strict=True)]


def _doubt(*readings: Reading, place: int = 0) -> ValueError:
    """Shows the first word from `place` on that the readings differ in."""
    rows = [*zip(*(x.words for x in readings), strict=False)][place:]
    words = next((row for row in rows if len(set(row)) > 1), rows[0])
    pairs = ((word, readings[words.index(word)].page) for word in dict.fromkeys(words))
    shown = " or ".join(f"{word[:40]!r} in {page}" for word, page in pairs)
    return ValueError(f"its code page is not plain: it holds {shown}. Pass encoding=NAME")
