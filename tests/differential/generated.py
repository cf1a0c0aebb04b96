"""Seeded random ClassAds, and what a program can observe of them."""

import random

_NAMES = ["a", "B", "Cmd", "request_memory", "X1", "Owner", "zz", "Requirements"]
_TEXTS = ["", "a", 'q"q', "back\\slash", "é€😀", "/Expr(a)/", "\\/Expr(a)\\/", "two\nlines", "\t'"]
_NUMBERS = [0, -1, 7, 2**31, 2**63 - 1, 0.5, -0.0, 0.1 + 0.2, 1 / 3, 1e300, 5e-324, 3.0, 1e15]
_ATOMS = ["1", "-2", "2.5", "1e-7", "true", "FALSE", "undefined", "error", '"s"', '"a\\"b"']
_OPERATORS = ["+", "-", "*", "<", "==", "=?=", "=!=", "&&", "||"]


def expression(rng, depth=2):
    def part():
        return expression(rng, depth - 1)

    if depth == 0:
        return rng.choice([*_ATOMS, "Missing", "Fixed"])
    return rng.choice(
        [
            lambda: part(),
            lambda: f"{part()} {rng.choice(_OPERATORS)} {part()}",
            lambda: f"({part()})",
            lambda: f"ifThenElse({part()}, {part()}, {part()})",
            lambda: f"{{ {part()}, {part()} }}",
            lambda: f"[ inner = {part()} ]",
            lambda: f"strcat({part()})",
        ]
    )()


def value(rng, classad, depth=2):
    choices = [
        lambda: rng.choice(_TEXTS),
        lambda: rng.choice(_NUMBERS),
        lambda: rng.random() * 10 ** rng.randint(-5, 20),
        lambda: rng.choice([True, False, None, classad.Value.Undefined, classad.Value.Error]),
        lambda: classad.ExprTree(expression(rng)),
    ]
    if depth:
        choices += [
            lambda: [value(rng, classad, depth - 1) for _ in range(rng.randint(0, 3))],
            lambda: {"inner": value(rng, classad, depth - 1)},
        ]
    return rng.choice(choices)()


def observe(classad, seed):
    """Build an ad by parsing or from values, change it, and return everything about it."""
    rng = random.Random(seed)
    names = rng.sample(_NAMES, 4)
    if seed % 2:
        ad = classad.ClassAd("[" + "; ".join(f"{name} = {expression(rng)}" for name in names) + "]")
    else:
        ad = classad.ClassAd({name: value(rng, classad) for name in names})
    ad["Fixed"] = 3
    ad[rng.choice(_NAMES).swapcase()] = value(rng, classad)
    del ad[names[0].upper()]
    return [
        ad,
        len(ad),
        {name: [ad.eval(name.lower()), ad.lookup(name), name.upper() in ad] for name in ad},
        sorted(ad.printOld().splitlines()),
        ad == classad.ClassAd(repr(ad)),
    ]
