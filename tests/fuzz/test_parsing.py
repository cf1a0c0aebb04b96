"""Whatever the parent parses, it survives: seeded properties, bombs, and workers that babble."""

import importlib.util
import json
import math
import random
import sys
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from condor_isolate import OutcomeUnknown, WorkerCrashed, WorkerPool
from condor_isolate._ads import classad
from condor_isolate._core.wire import exceptions
from condor_isolate._core.wire.protocol import MessageKind, message
from condor_isolate._core.wire.values import FrameReader, Garbage, encode, frame
from condor_isolate._keys.worker import formats as keys
from fuzz import targets
from support import run_program

pytestmark = pytest.mark.any_daemons

CONFINED = """
    import resource
    from fuzz.targets import TARGETS, bombs, check, mutations
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
    inputs = 0
    for target, data in {}:
        try:
            check(target, data)
        except BaseException:
            print(target.__name__, data[:500])
            raise
        inputs += 1
    print(inputs)
"""


def test_damaged_inputs():
    """Seeded damage to valid inputs raises only the stated errors, and imports nothing."""
    inputs = "((t, d) for t, samples in TARGETS.items() for d in mutations(samples, 1, 1500))"
    assert int(run_program(CONFINED.format(inputs)).stdout) == 1500 * len(targets.TARGETS)


def test_bombs():
    """Inputs made to be costly all pass within limits of memory and processor time."""
    assert int(run_program(CONFINED.format("bombs()")).stdout) > 50


def random_value(rng, depth=0):
    if depth < 4 and rng.random() < 0.5:
        values = [random_value(rng, depth + 1) for _ in range(rng.randrange(5))]
        flat = [random_value(rng, 4) for _ in values]
        return rng.choice([values, tuple(values), dict(zip(flat, values)), set(flat)])
    text = "".join(chr(rng.choice([0, 34, 92, 97, 233, 0xD83D, 0xDE00, 0x1F600])) for _ in "abc")
    moment = datetime(2020, 1, 2, 3, 4, 5, rng.randrange(10**6), rng.choice([None, timezone.utc]))
    number = rng.getrandbits(rng.randint(1, 200)) * rng.choice([1, -1])
    simple = [None, True, rng.random(), math.inf, number, text, text * 2000, rng.randbytes(3)]
    return rng.choice([*simple, moment, timedelta(seconds=rng.random()), Path("a/b")])


def test_values_arrive_as_sent():
    """Any value that can be sent comes through frames and the decoder unchanged."""
    rng, reader = random.Random(1), FrameReader()
    many = [[n, str(n), {n: (n,)}] for n in range(9000)]
    for value in [many, set(range(9000)), *(random_value(rng) for _ in range(500))]:
        data = frame(encode(value, classad.extend))
        at = rng.randrange(len(data))
        (payload,) = reader.feed(data[:at]) + reader.feed(data[at:])
        arrived = targets.decode(payload)
        assert (arrived, type(arrived)) == (value, type(value))


def test_any_flipped_bit_is_noticed():
    """A damaged frame is refused at once, rather than accepted or waited for."""
    data = frame(b"some payload")
    for bit in range(len(data) * 8):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(Garbage):
            FrameReader().feed(damaged)


def test_an_error_wakes_no_lazy_module(tmp_path, monkeypatch):
    """Naming a class in a module that loads on first touch does not load it."""
    (tmp_path / "lazy.py").write_text("raise SystemExit('loaded')")
    spec = importlib.util.spec_from_file_location("lazy", tmp_path / "lazy.py")
    spec.loader = importlib.util.LazyLoader(spec.loader)
    monkeypatch.setitem(sys.modules, "lazy", importlib.util.module_from_spec(spec))
    spec.loader.exec_module(sys.modules["lazy"])
    error = exceptions.rebuild([("lazy", "Error", ()), [], "text", None])
    assert (type(error).__name__, str(error)) == ("Error", "text")


def test_a_damaged_token_is_never_another_key():
    """With any character changed or its end cut off, a token is refused."""
    token = keys.Key("0123456789abcdef" * 2, False, True, "schedd", "anchor").token()
    assert keys.key_for(f" '{token}'\n") == keys.key_for(token)
    for at in range(len("condor-isolate:1:"), len(token)):
        for damaged in (token[:at], *(token[:at] + new + token[at + 1 :] for new in "0A_")):
            if damaged != token:
                with pytest.raises(ValueError, match="damaged"):
                    keys.key_for(damaged)


def test_positions_survive_a_label():
    """Any rising positions are read back from their label."""
    rng = random.Random(1)
    for _ in range(300):
        positions = sorted(rng.sample(range(60), rng.randrange(60)))
        assert keys.read_label(keys.label("0" * 16, positions), 60) == ("0" * 16, positions)


def _message(value):
    text = json.dumps(value).encode()
    return frame(MessageKind.REPLY + len(text).to_bytes(4, "big") + text)


BABBLE = {
    "text": b"hello\n",
    "a damaged header": frame(b"payload")[:5] + b"\xff" * 20,
    "a wrong checksum": frame(b"payload")[:-1] + b"!",
    "half a frame": frame(b"x" * 40)[:20],
    "an empty frame": frame(b""),
    "a message of the wrong kind": message(MessageKind.CALL, [None, 1, 0, False]),
    "a pickle": frame(b"cthis\ns\n."),
    "an unknown tag": _message([None, {"import": "this"}, 0, False]),
    "no reply": _message([1, 2]),
    "an error that is none": _message(["final", 7, 0, False]),
}


def test_workers_that_send_garbage():
    """Garbage ends its worker and its own request, and the next request is served."""
    with WorkerPool(workers=1, max_replays=0) as pool:
        for name, data in BABBLE.items():
            error = pool.call("os:write", [3, data], replay=True).exception()
            assert isinstance(error, WorkerCrashed) and error.cause == "garbage", name
        assert isinstance(pool.call("os:write", [3, b"?"]).exception(), OutcomeUnknown)
        assert pool.call("math:sqrt", [4]).result() == 2
    assert "this" not in sys.modules


def test_a_frame_that_never_ends():
    """A worker that announces more than it sends is given up as hung."""
    with WorkerPool(workers=1, max_replays=0) as pool:
        call = pool.call("os:write", [3, frame(bytes(10**6))[:20]], replay=True, hang_timeout=0.3)
        assert call.exception().cause == "hang"
