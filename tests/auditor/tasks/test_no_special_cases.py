"""Code outside `tasks/` asks a task for facts, and never tests which task or answer it has.

Three things stay allowed: choosing a task by name, a table keyed by kind of answer, and, in
`apis/`, asking for the one kind of answer that a route is defined for.
"""

import ast
from pathlib import Path
from typing import get_args

import pytest

import nlpaudit
from nlpaudit.tasks.choice import TASK_TYPES
from nlpaudit.tasks.heads import HEADS, KINDS
from nlpaudit.types import Answer

SOURCE = Path(nlpaudit.__file__).parent
TASK_AND_HEAD_TYPES = [*TASK_TYPES.values(), *HEADS.values()]
CLASS_NAMES = {
    *(each.__name__ for each in get_args(Answer)),
    *(type(kind).__name__ for kind in KINDS),
    *(each.__name__ for each in TASK_AND_HEAD_TYPES),
    "Classification",
    "ClassifierHead",
}
KIND_CONSTANTS = {"LABEL", "SPAN", "TAGS", "EMBEDDING", "RELEVANCE"}
TASK_CLASS_NAMES = {each.__name__ for each in TASK_TYPES.values()}


def names_in(node):
    """List the plain names in an expression such as `A`, `A | B` or `(A, B)`."""
    if isinstance(node, ast.BinOp):
        return names_in(node.left) + names_in(node.right)
    if isinstance(node, ast.Tuple | ast.List | ast.Set):
        return [name for item in node.elts for name in names_in(item)]
    return [node.id] if isinstance(node, ast.Name) else []


def names_a_task(node):
    """Say whether an expression is a task's name, or a literal collection that holds one."""
    if isinstance(node, ast.Tuple | ast.List | ast.Set):
        return any(map(names_a_task, node.elts))
    if isinstance(node, ast.Attribute) and node.attr == "name":
        return not TASK_CLASS_NAMES.isdisjoint(names_in(node.value))
    return isinstance(node, ast.Constant) and node.value in TASK_TYPES


def is_a_special_case(node, forbidden_names):
    if isinstance(node, ast.Call) and names_in(node.func) in (["isinstance"], ["issubclass"]):
        return not forbidden_names.isdisjoint(names_in(node.args[1]))
    if isinstance(node, ast.MatchClass):
        return not forbidden_names.isdisjoint(names_in(node.cls))
    if isinstance(node, ast.MatchValue):
        return names_a_task(node.value)
    if isinstance(node, ast.Compare):
        sides = [node.left, *node.comparators]
        names = [name for side in sides for name in names_in(side)]
        return any(map(names_a_task, sides)) or not forbidden_names.isdisjoint(names)
    return False


def special_cases(code, may_ask_kind=False):
    forbidden_names = CLASS_NAMES if may_ask_kind else CLASS_NAMES | KIND_CONSTANTS
    nodes = ast.walk(ast.parse(code))
    return [node for node in nodes if is_a_special_case(node, forbidden_names)]


def test_no_code_outside_tasks_tests_which_task_or_answer_it_has():
    paths = sorted(path.relative_to(SOURCE) for path in SOURCE.rglob("*.py"))
    assert Path("guard.py") in paths
    offences = []
    for path in paths:
        if path.parts[0] == "tasks":
            continue
        code = (SOURCE / path).read_text(encoding="utf-8")
        for node in special_cases(code, may_ask_kind=path.parts[0] == "apis"):
            offences.append(f"{path}:{node.lineno}: {ast.unparse(node)}")
    assert offences == []


@pytest.mark.parametrize(
    "code",
    [
        'task.name == "qa"',
        'stored.task in ("tokens", "rerank")',
        "settings.task != ZeroShot.name",
        "isinstance(answer, Label | Span)",
        "issubclass(head, (Regression, dict))",
        "head is EmbeddingHead",
        "kind is LABEL",
        "match answer:\n case Span(): pass",
        'match task.name:\n case "pair": pass',
    ],
)
def test_the_scan_sees_each_way_of_asking(code):
    assert len(special_cases(code)) == 1
