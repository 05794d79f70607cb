"""Users' constraints: expressions and Python functions. True keeps a candidate."""

import ast
import dataclasses
import os
import re
import runpy
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import simpleeval

from nemo_tune.errors import InputError, suggestion
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.knobs import KNOBS, known_knob
from nemo_tune.space.scenario import RecipePaths, Shape
from nemo_tune.space.settings import Settings
from nemo_tune.spec import Spec
from nemo_tune.spec.values import expand_variables

MAX_EXPRESSION_LENGTH = 500
_DERIVED = (
    *("tp", "pp", "cp", "vp", "ep", "etp", "dp", "nodes", "gpus"),
    *("micro_batch_size", "global_batch_size", "micro_batches"),
)
_SHAPE = tuple(field.name for field in dataclasses.fields(Shape))
# So that `precision == fp8` means what it says.
_WORDS = {"true": True, "false": False, "null": None} | {
    choice: choice for knob in KNOBS.values() for choice in knob.choices
}
_FUNCTIONS = {"min": min, "max": max, "abs": abs, "int": int, "float": float}
_SYNTAX = (
    *(ast.Expression, ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Call),
    *(ast.Name, ast.Attribute, ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Load),
    *(ast.boolop, ast.unaryop, ast.cmpop),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow),
)


@dataclass(frozen=True)
class Constraint:
    name: str
    keeps: Callable[[Settings], object]
    place: str  # where it was given

    def holds(self, settings: Settings, candidate: Candidate) -> bool:
        try:
            return bool(self.keeps(settings))
        except Exception as error:
            raise InputError(
                f"{self.place}: {self.name} raised {type(error).__name__}: {error} "
                f"for {candidate.settings}. Make it give true or false for every candidate."
            ) from error


def names_for(candidate: Candidate) -> Settings:
    """All that a constraint can ask about a candidate."""
    scenario = candidate.scenario
    return Settings(
        {
            **dict.fromkeys(KNOBS),
            **(vars(scenario.shape) if scenario.shape else {}),
            **{name: getattr(candidate, name) for name in _DERIVED},
            **candidate.resolved,
        },
        gpus_per_node=scenario.gpus_per_node,
        seq_length=scenario.seq_length,
    )


def from_function(function: Callable[[Settings], object], index: int) -> Constraint:
    name = getattr(function, "__name__", "<lambda>")
    label = f"constraints[{index}]"
    return Constraint(label if name == "<lambda>" else name, function, label)


def from_study(spec: Spec, knobs: Collection[str], paths: RecipePaths) -> list[Constraint]:
    constraints = []
    for index, text in enumerate(spec.constraints):
        path = ("constraints", index)
        try:
            is_function = re.fullmatch(r".+\.py:\w+", text)
            keeps = _load(text, spec) if is_function else _compile(text.strip(), knobs, paths)
        except ValueError as error:
            raise spec.error(path, str(error)) from None
        constraints.append(Constraint(text, keeps, str(spec.error(path, "")).rstrip(": ")))
    return constraints


def _load(text: str, spec: Spec) -> Callable[[Settings], object]:
    file, _, name = text.rpartition(":")
    path = spec.folder / os.path.expanduser(expand_variables(file))
    if not path.is_file():
        raise ValueError(f"{path} does not exist. Paths start at the study file's folder.")
    sys.path.insert(0, str(path.parent))  # so that it can import its neighbours
    try:
        members = runpy.run_path(str(path))
    except Exception as error:
        raise ValueError(f"{file} raised {type(error).__name__}: {error}. Mend it.") from error
    finally:
        sys.path.remove(str(path.parent))
    functions: dict[str, Callable[[Settings], object]] = {
        key: member for key, member in members.items() if callable(member)
    }
    if name not in functions:
        raise ValueError(f"{file} has no function {name}. {suggestion(name, functions)}")
    return functions[name]


def _compile(text: str, knobs: Collection[str], paths: RecipePaths) -> Callable[[Settings], object]:
    if len(text) > MAX_EXPRESSION_LENGTH:
        raise ValueError(f"is over {MAX_EXPRESSION_LENGTH} characters. Use file.py:function.")
    try:
        tree = ast.parse(text, mode="eval")
        for node in ast.walk(tree):
            if not isinstance(node, _SYNTAX):
                raise SyntaxError(f"{type(node).__name__} is not allowed")
        known = {*KNOBS, *_DERIVED, *_SHAPE, "gpus_per_node", "seq_length", *knobs}
        body = _Names(known, paths).visit(tree).body
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError(
            f"is not an expression: {getattr(error, 'msg', 'it is nested too deep')}. "
            "Write one such as tp * cp <= 8 and pp != 3, or file.py:function."
        ) from None

    def keeps(settings: Settings) -> object:
        # One for each call: threads would overwrite each other's names.
        evaluator = simpleeval.EvalWithCompoundTypes(functions=dict(_FUNCTIONS), names=settings)
        evaluator.operators[ast.Pow] = _small_power
        return evaluator.eval(text, previously_parsed=body)

    return keeps


def _small_power(base: float, exponent: float) -> Any:
    if abs(base) > 2**64 or abs(exponent) > 64:
        raise ValueError("the power is too large")
    return base**exponent


@dataclass
class _Names(ast.NodeTransformer):
    """Turn aliases and dotted knobs into plain names, and refuse unknown ones."""

    known: Collection[str]
    paths: RecipePaths

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if (name := ast.unparse(node.func)) not in _FUNCTIONS:
            raise ValueError(f"{name} cannot be called. {suggestion(name, _FUNCTIONS)}")
        node.args = [self.visit(argument) for argument in node.args]
        return node

    def visit_Name(self, node: ast.expr) -> ast.AST:
        name = ast.unparse(node)
        if name in _WORDS:
            return ast.Constant(_WORDS[name])
        if knob := known_knob(name, self.paths):
            name = knob.name
        if name not in self.known:
            raise ValueError(f"{name} is not known here. {suggestion(name, sorted(self.known))}")
        return ast.Name(name, ast.Load())

    visit_Attribute = visit_Name
