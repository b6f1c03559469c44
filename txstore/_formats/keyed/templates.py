"""Kerchunk's `{{ ... }}` templates, without the power to run code.

The format allows all of Jinja. This takes the part that reference sets use: names, numbers, strings, arithmetic,
formatting, and calls of other templates. An expression is parsed, never compiled, and anything else is refused.
A variable may be a NumPy array of objects, which fills a template in for many references at once.
"""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from txstore._errors import TxstoreError
from txstore._model import limits
from txstore._model.untrusted import brief, reading
from txstore._quiet import ignoring

_PLACEHOLDER = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)
_PERCENT_FORMAT = re.compile(r"(?:[^%]|%%|%[-+0 ]?\d{0,2}(?:\.\d{1,2})?[dfisx])*")
_BRACE_FORMAT = re.compile(r"(?:[^{}]|\{\d?(?::[0 ]?[<>]?\+?\d{0,2}(?:\.\d{1,2})?[dfsx]?)?\})*")


def _bounded(value: Any) -> Any:
    if len(value) > limits.TEMPLATE_CHARACTERS if isinstance(value, str) else abs(value) >= 2**63:
        raise ValueError(f"a result is over the limit of 63 bits or {limits.TEMPLATE_CHARACTERS:,} characters")
    return value


def _multiply(left: Any, right: Any) -> Any:
    if isinstance(left, str) or isinstance(right, str):
        raise ValueError("only numbers can be multiplied")
    return left * right


def _percent(left: Any, *right: Any) -> Any:
    if not isinstance(left, str):
        return operator.mod(left, *right)
    return _checked_format(left, _PERCENT_FORMAT) % right


def _braces(pattern: str, *values: Any) -> str:
    return _checked_format(pattern, _BRACE_FORMAT).format(*values)


@lru_cache(maxsize=256)
def _checked_format(pattern: str, allowed: re.Pattern[str]) -> str:
    if not allowed.fullmatch(pattern):
        raise ValueError(f"the format {brief(pattern)} is not supported")
    return pattern


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: _multiply,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: _percent,
}
_FILTERS: dict[str, Callable[..., Any]] = {"format": _percent, "int": int, "string": str}
_METHODS: dict[str, Callable[..., Any]] = {"format": _braces}


class Templates:
    def __init__(self, definitions: Mapping[str, Any]) -> None:
        for name, text in definitions.items():
            if not isinstance(text, str):
                raise TxstoreError(f"The template {brief(name)} must be a string, not {brief(text)}.")
        self._definitions = definitions
        self._calls_left = 0

    def render(self, text: str, variables: Mapping[str, Any] | None = None) -> Any:
        """Return the text with its placeholders filled in: a string, or an array of them if a variable is an array."""
        if "{" not in text:
            return text
        self._calls_left = limits.TEMPLATE_CALLS
        with reading(f"the template {brief(text)}"):
            return self._render(text, variables or {})

    def _render(self, text: str, variables: Mapping[str, Any]) -> Any:
        if "{%" in _PLACEHOLDER.sub("", _bounded(text)):
            raise ValueError("Jinja statements are not supported. Expand the references with the tool that made them")
        parts = _PLACEHOLDER.split(text)
        result = parts[0]
        for expression, literal in zip(parts[1::2], parts[2::2], strict=True):
            result = _apply("{}{}{}".format, result, self._evaluate(_parse(expression), variables), literal)
        return result

    def _evaluate(self, node: ast.expr, variables: Mapping[str, Any]) -> Any:
        def applied(function: Callable[..., Any], *operands: ast.expr) -> Any:
            return _apply(function, *(self._evaluate(operand, variables) for operand in operands))

        match node:
            case ast.Constant(value=int() | float() | str() as value):
                return _bounded(value)
            case ast.Name(id=name):
                return variables[name] if name in variables else self._call(name, {})
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return applied(operator.neg, operand)
            case ast.BinOp(left, ast.Mod(), ast.Tuple(elts=items)):
                return applied(_percent, left, *items)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return applied(_OPERATORS[type(op)], left, right)
            case ast.Call(ast.Attribute(value=subject, attr=name), arguments, []) if name in _METHODS:
                return applied(_METHODS[name], subject, *arguments)
            case ast.Call(ast.Name(id=name), [], keywords):
                return self._call(name, {str(word.arg): self._evaluate(word.value, variables) for word in keywords})
            # In Jinja a filter binds tighter than arithmetic, in Python looser. `_parse` makes it a subscript.
            case ast.Subscript(subject, ast.Name(id=name)) if name in _FILTERS:
                return applied(_FILTERS[name], subject)
            case ast.Call(ast.Subscript(subject, ast.Name(id=name)), arguments, []) if name in _FILTERS:
                return applied(_FILTERS[name], subject, *arguments)
        raise ValueError("a template may hold only names, numbers, strings, arithmetic and formatting")

    def _call(self, name: str, arguments: Mapping[str, Any]) -> Any:
        if name not in self._definitions:
            raise TxstoreError(
                f"The references use the template {{{{{name}}}}}, which is not defined. "
                f"Give it a value with templates={{{name!r}: ...}}."
            )
        self._calls_left -= 1
        if self._calls_left < 0:
            raise ValueError(f"it uses other templates more than the limit of {limits.TEMPLATE_CALLS} times")
        return self._render(self._definitions[name], arguments)


@lru_cache(maxsize=1024)
def _parse(expression: str) -> ast.expr:
    spelled = re.sub(r"""('[^']*'|"[^"]*")|\|\s*(\w+)""", lambda match: match[1] or f"[{match[2]}]", expression)
    with ignoring(SyntaxWarning):
        return ast.parse(spelled.strip(), mode="eval").body


def _apply(function: Callable[..., Any], *operands: Any) -> Any:
    if not any(isinstance(operand, np.ndarray) for operand in operands):
        return _bounded(function(*operands))
    each = np.frompyfunc(lambda *values: _bounded(function(*values)), len(operands), 1)
    return each(*(np.asarray(operand, object) for operand in operands))
