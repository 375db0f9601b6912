"""How each type of operator is lowered. A type that is not here is opaque."""

from cyclebed.models.tflite.node import Rule
from cyclebed.models.tflite.rules import (
    custom,
    movement,
    pointwise,
    products,
    recurrent,
    reducing,
    slicing,
)

RULES: dict[str, Rule] = {
    **movement.RULES,
    **pointwise.RULES,
    **products.RULES,
    **recurrent.RULES,
    **reducing.RULES,
    **slicing.RULES,
}
CUSTOM_RULES = custom.RULES
