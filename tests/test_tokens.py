import os

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from reference import key_hash, tokenise

from keyratio.errors import BadRecord
from keyratio.kernel.text import hashing
from keyratio.kernel.text.boundaries import count_lines
from keyratio.kernel.text.conll import token_lines
from keyratio.kernel.text.keys import spell_key
from keyratio.kernel.text.splitting import last_boundary
from keyratio.kernel.text.tokens import MAX_TOKEN, Tokens
from keyratio.reading.formats.conll import Layout

TRICKY = (
    "aZ09 .,'’-\n\r\t\x1c\x00\x85\xa0\u3000\u200b\u200d\u200c\xad\ufeff\ufe0f\u20e3\u0301\u0323\u0338\u3099éΣİßÅ"
    "東かカーｶﾞ한\u1112\u1161\u11abहि्ंกำ่😀👩🏽❤🇯🇵٣٫="
)
# Assigned characters only, so that newer releases of `regex` still agree with the kernel's table.
texts = st.text(st.sampled_from(TRICKY), max_size=40) | st.text(st.characters(exclude_categories=["Cs", "Cn"]))
tokenizers = st.sampled_from(["words", "whitespace", "chars"])


def split(text, tokenizer="words", lowercase=False):
    tokens = Tokens(tokenizer, lowercase, keep_text=True)
    tokens.add(text)
    return list(tokens.words(0, tokens.count))


@given(texts, tokenizers, st.booleans())
def test_tokens_equal_the_reference(text, tokenizer, lowercase):
    assert split(text, tokenizer, lowercase) == tokenise(text, tokenizer, lowercase)


def test_whitespace_equals_str_split_for_every_character():
    text = "x".join(chr(code) for code in range(0x3100))
    assert split(text, "whitespace") == tokenise(text, "whitespace")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("plan b works", "plan b works"),
        ("मुझे हिंदी पसंद", "मुझे हिंदी पसंद"),
        ("don't 'quote' rock’n’roll", "don't ' quote ' rock’n’roll"),
        ("$1,234.50, or 3.", "$ 1,234.50 , or 3 ."),
        ("well-known e.g.", "well - known e . g ."),
        ("東京に住むABC社のコーヒー", "東 京 に 住 む ABC 社 の コ ー ヒ ー"),
        ("น้ำดี", "น้ำ ดี"),
        ("한국어 단어", "한국어 단어"),
        ("hi👩🏽‍💻!🇯🇵🇫🇷1️⃣2️⃣", "hi 👩🏽‍💻 ! 🇯🇵 🇫🇷 1️⃣ 2️⃣"),
        ("می‌خواهم \ufeffa\u200bb", "می‌خواهم a b"),
    ],
)
def test_words(text, expected):
    assert split(text) == expected.split(" ")


def test_chars_keep_their_marks():
    assert split("q\u0301 か\u3099हि", "chars") == ["q\u0301", "が", "हि"]


@given(st.lists(st.text("abcé東", max_size=150), min_size=1, max_size=8))
def test_keys_hash_as_documented(tokens):
    assert spell_key(Tokens("words", False), tokens)[0] == key_hash(tokens)


def test_every_token_length_equals_xxhash():
    for length in range(1, 300):
        token = "".join(chr(33 + (7 * at + length) % 90) for at in range(length))
        assert (
            spell_key(Tokens("words", False), token)[0]
            == spell_key(Tokens("words", False), [token])[0]
            == key_hash([token])
        )


def test_the_mixer_keeps_orders_and_arrangements_apart():
    keys = ["a", "b", "a b", "b a", "a a", "b b", "a a a", "ab", "a b a", "a a b"]
    assert len({spell_key(Tokens("words", False), key)[0] for key in keys}) == len(keys)


@given(st.binary(max_size=60) | st.builds(lambda text, at: text.encode()[at:], texts, st.integers(0, 3)), tokenizers)
@example(b"\xed\xa0\x80", "words")
@example(b"\xf4\x90\x80\x80", "words")
@example(b"\xc0\x80", "words")
def test_bytes_are_refused_exactly_when_python_refuses_them(raw, tokenizer):
    assert 0 <= last_boundary(raw, tokenizer) <= len(raw)
    try:
        text = raw.decode()
    except UnicodeDecodeError:
        with pytest.raises(BadRecord, match="not valid UTF-8"):
            split(raw, tokenizer)
    else:
        assert split(raw, tokenizer) == tokenise(text, tokenizer)


@given(st.text("a\r\n", max_size=400))
def test_line_counts(text):
    assert count_lines(text.encode()) == len((text + "a").splitlines()) - 1


@given(
    st.lists(st.sampled_from([b"\t", b" ", b"\n", b"\r", b"#", b"O", b"B-X", b"I-", b"1", b"|NE=", b"\xff", b"a"])),
    st.builds(Layout, st.integers(0, 3), st.integers(-1, 3), st.integers(0, 3), st.booleans(), st.booleans()),
)
def test_any_columns_stay_within_their_bytes(parts, layout):
    starts, stops, tag_starts, tag_stops, _ = token_lines(data := b"".join(parts), layout)
    assert len(starts) <= count_lines(data) + 1
    assert (
        (starts >= 0) & (starts <= stops) & (stops <= len(data)) & (tag_starts >= 0) & (tag_stops <= len(data))
    ).all()


@pytest.mark.parametrize("dropped", [b"\x1b[0m", b"\xc2\xad"])
def test_normalizing_does_not_mend_bad_utf8(dropped):
    with pytest.raises(BadRecord, match="not valid UTF-8"):
        Tokens("words", False, normalize=True).add(b"\xce" + dropped + b"\x99")


def test_the_limit_on_combining_marks():
    assert len(split("a" + "\u0301\u0323" * 250)) == 1
    with pytest.raises(BadRecord, match="limit of 500 combining marks"):
        split("a" + "\u0301\u0323" * 50_000)


def test_the_token_limit():
    assert split("x" * MAX_TOKEN) == ["x" * MAX_TOKEN]
    for document in ("x" * (MAX_TOKEN + 1), ["x" * (MAX_TOKEN + 1)]):
        with pytest.raises(BadRecord, match="limit of 1 MiB"):
            split(document)


@pytest.mark.skipif("KEYRATIO_PORTABLE" not in os.environ.get("CFLAGS", ""), reason="not a portable build")
def test_the_portable_build_is_in_use():
    assert not hashing.SSE2
