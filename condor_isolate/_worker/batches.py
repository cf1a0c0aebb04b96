"""Make the same calls for many ads. `_ads/ahead.py` says why."""

from __future__ import annotations

import json
import warnings

from .._wire.messages import NO_ANSWER, Ad, AdCall
from . import codec
from .state import state


def call_for_each_ad(ads: bytes, calls: list[AdCall]) -> list[list[object]]:
    real_ads = list(map(codec.real_ad, json.loads(ads)))
    state.free_after_reply.append(real_ads)  # A result of v1 can point into its ad.
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return [_answers(call, real_ads) for call in calls]


def _answers(call: AdCall, ads: list[Ad]) -> list[object]:
    dropin, operands, answers = state.dropin, call.operands, []
    dropin.answers, dropin.answer_needed = [], None
    positional = len(operands) - len(call.keywords)
    for operands[call.gap] in ads:
        try:
            keywords = dict(zip(call.keywords, operands[positional:])) if call.keywords else {}
            answer = getattr(operands[0], call.method)(*operands[1:positional], **keywords)
        except Exception:
            answer = NO_ANSWER
        # On the wire, the expression `error` cannot be told from the value.
        unclear = type(answer).__name__ == "ExprTree" and repr(answer) == "error"
        answers.append(NO_ANSWER if unclear or dropin.answer_needed else answer)
        dropin.answer_needed = None
    return answers
