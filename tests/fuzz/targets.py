"""Each target takes any bytes, and raises only if the product mishandles them."""

import contextlib
import random
import sys
from datetime import datetime, timedelta
from pathlib import Path

from condor_isolate._ads import classad
from condor_isolate._core.wire import exceptions
from condor_isolate._core.wire.values import Decoder, FrameReader, Garbage, Tagged, encode, frame
from condor_isolate._events import cursors
from condor_isolate._events.worker import cutting
from condor_isolate._keys.worker import formats as keys

decode = Decoder(classad.readers(None)).decode


def frames(data):
    """However the bytes are divided, the outcome is the same, and accounts for them exactly."""
    outcomes = []
    for size in (len(data) or 1, 7):
        reader, payloads = FrameReader(), []
        try:
            for at in range(0, len(data), size):
                payloads += reader.feed(data[at : at + size])
        except Garbage:
            payloads = None
        outcomes.append(payloads)
    assert outcomes[0] == outcomes[1]
    assert data.startswith(b"".join(frame(bytes(payload)) for payload in outcomes[0] or ()))


def _payload(data):
    """NUL divides the parts: no fuzzer would find their lengths."""
    return b"".join(len(part).to_bytes(4, "big") + part for part in data.split(b"\0"))


def values(data):
    for payload in (data, _payload(data)):
        with contextlib.suppress(Garbage):
            decode(payload)


def ads(data):
    """What passes as an ad can be read, or says that it cannot."""
    with contextlib.suppress(Garbage):
        ad = decode(encode(Tagged("ad", data), classad.extend))
        for name in ad:
            assert name in ad
            with contextlib.suppress(ValueError, RecursionError):
                ad[name]


def errors(data):
    try:
        description = decode(_payload(data))
        error = exceptions.rebuild(description)
    except Exception:  # The I/O loop takes any of these for garbage.
        return
    assert isinstance(error, Exception)
    assert str(error) == list(description)[2]


def _text(data):
    return data.decode(errors="surrogateescape")


def tokens(data):
    """A text is a caller's key, an undamaged token, or an error."""
    with contextlib.suppress(ValueError):
        key = keys.key_for(_text(data))
        assert key.used and keys.key_for(key.token()) == key
        assert key.token() in _text(data) or (key.own and key.schedd is None)


def labels(data):
    if read := keys.read_label(_text(data), 1000):
        digest, positions = read
        assert positions == sorted(set(positions)) and all(0 <= n < 1000 for n in positions)
        assert keys.read_label(keys.label(digest, positions), 1000) == read


def cursor(data):
    with contextlib.suppress(ValueError):
        found = cursors.parse(_text(data))
        assert cursors.parse(str(found)) == found


def events(data):
    """Pieces come in order, and more bytes never change an event that was whole."""
    pieces, at = list(cutting.cut(data)), 0
    for piece in pieces:
        assert at <= piece.start < piece.end <= len(data)
        assert cutting.is_blank(data[at : piece.start])
        at = piece.end
    early = [piece for piece in cutting.cut(data[: len(data) * 2 // 3]) if piece.whole]
    assert early == [piece for piece in pieces if piece.whole][: len(early)]


def _parts(value):
    """The reverse of `_payload`."""
    payload, parts = encode(value, classad.extend), []
    while payload:
        end = 4 + int.from_bytes(payload[:4], "big")
        parts.append(payload[4:end])
        payload = payload[end:]
    return b"\0".join(parts)


def _described(error, cause=None):
    error.__cause__ = cause
    return _parts(exceptions.describe(error))


_AD = rb'{"A":1,"b":[0.5,null,{"C":"\u0000a + 1)/"}],"T":"\u0000\u00002020-01-02T03:04:05+00:00"}'
_VALUES = [
    [None, True, 1.5, 2**70, "\ud800", b"b", (1, {2: {3}}), frozenset("a"), Path("p")],
    [datetime(2020, 1, 2), timedelta(1), Tagged("ad", _AD), Tagged("ads", [1, [b"[%s]" % _AD]])],
    [Tagged("attribute", "\0x)/"), b"[1]", Tagged("chunks", [[], [2]])],
]
_FOREIGN = type("Error", (OSError, ValueError), {"__module__": "htcondor"})
_MARK = b"12.345.67.0123456789abcdef"

#: Each target, with valid inputs to start from.
TARGETS = {
    frames: [frame(b"one") + frame(b"") + frame(b"three" * 9)],
    values: [*map(_parts, _VALUES), encode(_VALUES, classad.extend)],
    ads: [_AD],
    errors: [
        _described(_FOREIGN("text"), KeyError("key")),
        _described(OSError(2, "missing", "file")),
        _described(UnicodeDecodeError("utf-8", b"x", 0, 1, "why")),
        _parts([("antigravity", "Error", (("this", "Base", ()),)), [], "", None]),
    ],
    tokens: [keys.Key("0" * 32, True, True, "s@h", "s@h#1.0#2").token().encode(), b"plain"],
    labels: [b"1:0123456789abcdef:1x3.5.2x40"],
    cursor: [b"condor-isolate-events:1:0123abcd:%s:%s" % (_MARK, _MARK)],
    events: [
        b"000 (1.0.0) x\n\ty\n...\n005 (1.0.0) z\n...\n",
        b'<?xml?>\n<c>\n <a n="A"/>\n</c>\n{\n "A": {\n }\n}\n{"B":1}\n',
    ],
}


def check(target, data):
    before = len(sys.modules)
    target(data)
    assert len(sys.modules) == before, f"{list(sys.modules)[before:]} were imported"


def mutations(samples, seed, count):
    """Seeded damage to valid inputs."""
    rng = random.Random(seed)
    for _ in range(count):
        data = bytearray(rng.choice(samples))
        for _ in range(rng.randint(0, 3)):
            start, other = rng.randint(0, len(data)), rng.choice(samples)
            piece = other[rng.randrange(len(other)) :][: rng.randint(1, 12)]
            new = rng.choice([b"", rng.randbytes(1), piece, piece, piece * 50])
            data[start : start + rng.choice([0, 1, 1, len(piece)])] = new
        yield bytes(data)


def bombs(size=1_000_000):
    """Inputs made to take quadratic time, unfold in memory, or overflow the stack."""
    colliding = b",".join(b"%d" % (n * (2**61 - 1)) for n in range(size // 10))
    base = b'{"tuple":["m","B%d",{"tuple":[]}]}'
    bases = b",".join(base % n for n in range(size // 40))
    cause = b'[{"tuple":["m","E",{"tuple":[]}]},[],"",'
    for data in (
        b"[" * size,
        b'{"tuple":[' * size,
        b"9" * size,
        b'{"int":"%s"}' % (b"f" * size),
        b'{"set":[%s]}' % colliding,
        b'{"frozenset":[%s]}' % colliding,
        b'{"dict":[%s]}' % colliding,
        b"x" * size + b"\0[" + b'{"bytes":0},' * (size // 10) + b"0]",
        b'{"chunks":[[0],[]]}\0{"chunks":[[0,0,1],[]]}',
        b'{"bytes":%d}' % 2**40,
        bytes(size // 10),
    ):
        yield values, data
    yield ads, b'{"a":' * size
    yield ads, b'{"a":%s%s}' % (b"[" * 900, b"]" * 900)
    yield errors, b'[{"tuple":["m","E",{"tuple":[%s]}]},[],"",null]' % bases
    yield errors, cause * 400 + b"null" + b"]" * 400
    yield frames, frame(b"x" * 1000)[:-1]
    for filler in (b" ", b"1", b":", b"W1tb", b"'"):
        yield tokens, b"condor-isolate:1:" + filler * size + b"x"
        yield tokens, filler * size + b"x"
        yield cursor, filler * size + b"condor-isolate-events:1:" + filler * size
    for run in (b"1x999999999999", b"1." * size, b"9" * size, b"." * size):
        yield labels, b"1:0123456789abcdef:" + run
    for line in (b"000 (1.0.0) x\n", b"x\n", b"<c>", b"<c>\n", b"{\n", b"{", b" ", b"\n", b"1"):
        yield events, line * (size // 20) + b"\n"
        yield events, b"<c>\n" + line * (size // 20) + b"x\n"
