"""Rules for new patterns of a rare class, which trees would need dozens of rows to find.

A rule is a few conditions on a row's numbers and categories. Where they all hold, the rule's class gets at least
the rate that it has had there. `rule_search` proposes a rule from a label that the model did not expect. The rule
goes when its rate falls, or once the model does as well without it.
"""

from typing import Any

import numpy as np

from driftline.models.base.steps import NOT_REVISED
from driftline.models.numeric.arrays import Floats, Floats32, Records
from driftline.models.numeric.jit import inner_kernel

RULES, CONDITIONS = 32, 4
_MOST_OVERLAPPING = 6  # so that one frequent pattern cannot take every place
_KEPT = 0.99  # of a rule's counts, at each row that meets it
_LEAST_RATE, _MOST_RATE = 0.04, 0.95

Rule = Any  # one record of RULE
RULE = np.dtype(
    [
        ("conditions", "<i8"),  # 0 for a free place
        ("sources", "<i8", CONDITIONS),  # as in `features`
        ("lows", "<f4", CONDITIONS),  # a value may equal either end
        ("highs", "<f4", CONDITIONS),
        ("label", "<i8"),
        ("hits", "<f8"),  # fading counts of the rows that met it and had its label, and of all that met it
        ("rows", "<f8"),
        ("made_at", "<i8"),  # in labels learned
    ]
)


@inner_kernel
def meets(rule: Rule, by_source: Floats32) -> bool:
    for n in range(rule.conditions):
        if not rule.lows[n] <= by_source[rule.sources[n]] <= rule.highs[n]:
            return False
    return bool(rule.conditions > 0)


@inner_kernel
def has_rules(rules: Records) -> bool:
    conditions = 0
    for place in range(len(rules)):
        conditions += rules[place].conditions
    return conditions > 0


@inner_kernel
def apply_rules(rules: Records, by_source: Floats32, probabilities: Floats) -> None:
    """In place."""
    for place in range(len(rules)):
        rule = rules[place]
        if meets(rule, by_source) and rule.hits / rule.rows > probabilities[rule.label]:
            rate = rule.hits / rule.rows
            kept = (1.0 - rate) / (1.0 - probabilities[rule.label])
            for c in range(len(probabilities)):
                probabilities[c] *= kept
            probabilities[rule.label] = rate


@inner_kernel
def count_label(rules: Records, by_source: Floats32, label: int, previous: int) -> bool:
    """Returns whether the row meets a rule for its label.

    As in a decision list, the row counts towards the rule with the highest rate. The rates of that class's other
    rules that it meets move in proportion, so that all go together when their pattern ends.
    """
    best, rate = -1, 0.0
    for place in range(len(rules)):
        if meets(rules[place], by_source) and rules[place].hits / rules[place].rows > rate:
            best, rate = place, rules[place].hits / rules[place].rows
    if best < 0:
        return False
    change, is_hit = _count(rules[best], label, previous) / rate, False
    for place in range(len(rules)):
        rule = rules[place]
        if meets(rule, by_source):
            if rule.label != rules[best].label:
                _count(rule, label, previous)
            elif place != best:
                rule.hits *= change
            is_hit |= label == rule.label
            if rule.hits < _LEAST_RATE * rule.rows:
                rule.conditions = 0
    return is_hit


@inner_kernel
def _count(rule: Rule, label: int, previous: int) -> float:
    """Returns the rule's new rate."""
    if previous == NOT_REVISED:
        rule.hits, rule.rows = _KEPT * rule.hits, _KEPT * rule.rows + 1.0
    hits = rule.hits + (label == rule.label) - (previous == rule.label)
    rule.hits = min(max(hits, 0.0), _MOST_RATE * rule.rows)
    return float(rule.hits / rule.rows)


@inner_kernel
def drop_rules(rules: Records, by_source: Floats32, label: int, most_rate: float) -> None:
    """Those for this label that the row meets, up to this rate."""
    for place in range(len(rules)):
        rule = rules[place]
        if rule.label == label and rule.hits <= most_rate * rule.rows and meets(rule, by_source):
            rule.conditions = 0


@inner_kernel
def keep_rule(rules: Records, new: Rule, by_source: Floats32) -> None:
    """In a free place, or else that of the oldest. `by_source` is the row that it was found from.

    A rule often covers only part of its pattern, so the rules that the row meets stay, up to a few.
    """
    chosen, oldest_met, met = 0, 0, 0
    for place in range(len(rules)):
        rule = rules[place]
        if rules[chosen].conditions and (not rule.conditions or rule.made_at < rules[chosen].made_at):
            chosen = place
        if rule.label == new.label and meets(rule, by_source):
            if not met or rule.made_at < rules[oldest_met].made_at:
                oldest_met = place
            met += 1
    rules[oldest_met if met >= _MOST_OVERLAPPING else chosen] = new
