"""Counts a function's matrix products and convolutions, at two operations a multiply-add."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import jaxprs_in_params


def count_operations(function: Callable[..., Any], *arguments: Any) -> int:
    """As an accelerator runs it, which is the usual count. XLA's own counts a loop's body once."""
    return _in_program(jax.make_jaxpr(function)(*arguments).jaxpr)


def _in_program(program: Any) -> int:
    return sum(map(_in_equation, program.eqns))


def _in_equation(equation: Any) -> int:
    name, options = equation.primitive.name, equation.params
    if name == "dot_general":
        (summed, _), _ = options["dimension_numbers"]
        left = equation.invars[0].aval.shape
        return 2 * equation.outvars[0].aval.size * math.prod(left[axis] for axis in summed)
    if name == "conv_general_dilated":
        kernel, outputs = equation.invars[1].aval, options["dimension_numbers"].rhs_spec[0]
        taps = kernel.size // kernel.shape[outputs]
        return 2 * equation.outvars[0].aval.size * taps // math.prod(options["lhs_dilation"])
    if name == "cond":  # a choice by platform ends with the accelerators' branch
        return _in_program(options["branches"][-1].jaxpr)
    repeats = options["length"] if name == "scan" else 1
    return repeats * sum(map(_in_program, jaxprs_in_params(options)))
