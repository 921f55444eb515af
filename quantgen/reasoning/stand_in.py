"""A stand-in for the language model, so that the analyst runs with no download."""

import re

import numpy as np

from quantgen.llm import FunctionModel, Request
from quantgen.reasoning.keywords import KEYWORDS, keyword_tone


def keyword_model() -> FunctionModel:
    """Answers the analyst's prompts by rule: it repeats evidence, and follows the balance of good and bad words."""
    return FunctionModel(_reply, name=KEYWORDS)


def _reply(request: Request) -> str:
    instruction, content = (message["content"] for message in request._chat)
    most = int(found[1]) if (found := re.search(r"at most (\d+)", instruction)) else 1
    if instruction.startswith("Summarise"):
        return " ".join(f"{text.rstrip('.')}." for text in re.findall(r'(?m)^"(.*)"$', content)[-most:])
    if instruction.startswith("Grade"):
        return f"Grade: {min(10, sum(int(size) for size in re.findall(r'([0-9]+) ?(?:%|percent)', content)) // 10)}"
    items = {
        f"{number} {text.rstrip('.')}.": keyword_tone(text)
        for number, text in re.findall(r'(?m)^(\[\d+\]) "(.*)"$', content)
    }
    balance = np.mean(list(items.values()))
    stance = int(np.sign(balance)) if abs(balance) > 0.2 else 0
    reasons = sorted(items, key=lambda line: -stance * items[line])[:most]
    return "\n".join([*reasons, f"Decision: {('hold', 'buy', 'sell')[stance]}"])
