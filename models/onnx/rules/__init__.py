"""How each type of node is lowered to operators.

A rule takes the builder and the node, and returns the node's output, or its outputs in order. It
raises `Opaque` for a form that it cannot express, and ValueError for one that makes no sense. An
output that it leaves out, or gives as None, becomes an opaque operator if anything reads it.
"""

from cyclebed.models.onnx.node import Rule
from cyclebed.models.onnx.rules import (
    attention,
    microsoft,
    movement,
    pointwise,
    products,
    recurrent,
    reducing,
)

RULES: dict[str, Rule] = {
    **attention.RULES,
    **movement.RULES,
    **pointwise.RULES,
    **products.RULES,
    **recurrent.RULES,
    **reducing.RULES,
    **{f"com.microsoft.{op_type}": rule for op_type, rule in microsoft.RULES.items()},
}
