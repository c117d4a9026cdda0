"""Turns calls of an adapter's functions into code that stands without the adapter."""

import ast
import copy
from collections.abc import Sequence
from typing import cast


def _names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _defines(statement: ast.stmt) -> set[str]:
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return {name}
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return {(alias.asname or alias.name).split(".")[0] for alias in aliases} - {"*"}
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return {name}
    return set()


def _without_docstring(body: list[ast.stmt]) -> list[ast.stmt]:
    match body:
        case [ast.Expr(value=ast.Constant(value=str())), *rest]:
            return rest
    return body


class _Substitute(ast.NodeTransformer):
    def __init__(self, values: dict[str, ast.expr]) -> None:
        self._values = values

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._values.get(node.id, node)


class _Rename(ast.NodeVisitor):
    """A local of the same name is renamed too, unless other code knows it by that name."""

    def __init__(self, names: dict[str, str]) -> None:
        self._names = names

    def _visit_without(self, kept: set[str], nodes: Sequence[ast.AST]) -> None:
        inner = _Rename({old: new for old, new in self._names.items() if old not in kept})
        for node in nodes:
            inner.visit(node)

    def visit_Name(self, node: ast.Name) -> None:
        node.id = self._names.get(node.id, node.id)

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> None:
        node.names = [self._names.get(name, name) for name in node.names]

    visit_Nonlocal = visit_Global

    def visit_alias(self, node: ast.alias) -> None:
        node.asname = self._names.get(node.asname or node.name, node.asname)

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> None:
        node.name = node.name and self._names.get(node.name, node.name)
        self.generic_visit(node)

    def visit_Lambda(self, node: ast.Lambda | ast.FunctionDef) -> None:
        self.visit(node.args)
        parameters = {it.arg for it in ast.walk(node.args) if isinstance(it, ast.arg)}
        self._visit_without(parameters, node.body if isinstance(node.body, list) else [node.body])

    def visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        node.name = self._names.get(node.name, node.name)
        self._visit_without(set(), node.decorator_list)
        self.visit_Lambda(node)

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        node.name = self._names.get(node.name, node.name)
        self._visit_without(set(), [*node.decorator_list, *node.bases, *node.keywords])
        attributes = set().union(*map(_defines, node.body))
        for statement in node.body:
            if isinstance(statement, ast.FunctionDef):
                self._visit_without(attributes, statement.decorator_list)
                self.visit_Lambda(statement)
            else:
                self._visit_without(attributes, [statement])


def rename_globals(source: bytes, names: dict[str, str]) -> bytes:
    tree = ast.parse(source)
    _Rename(names).visit(tree)
    return ast.unparse(tree).encode()


class _Portable(ast.NodeTransformer):
    """From Python 3.12, `ast.unparse` quotes inside an f-string in a way that 3.11 cannot read."""

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        fields = [part for part in node.values if isinstance(part, ast.FormattedValue)]
        if not any("'" in ast.unparse(field.value) for field in fields):
            return node
        values: list[ast.expr] = []
        template = self._template(node, values)
        return ast.Call(ast.Attribute(ast.Constant(template), "format"), values, [])

    def _template(self, node: ast.expr, values: list[ast.expr]) -> str:
        match node:
            case ast.JoinedStr(values=parts):
                return "".join(self._template(part, values) for part in parts)
            case ast.FormattedValue(value=value, conversion=conversion, format_spec=spec):
                values.append(self.visit(value))
                converted = f"!{chr(conversion)}" if conversion >= 0 else ""
                return "{" + converted + (f":{self._template(spec, values)}" if spec else "") + "}"
        return str(ast.literal_eval(node)).replace("{", "{{").replace("}", "}}")


def _unparse(tree: ast.AST) -> str:
    return ast.unparse(_Portable().visit(tree))


class Definitions(ast.NodeTransformer):
    """The top-level statements of some modules."""

    def __init__(self, *sources: bytes) -> None:
        bodies = [_without_docstring(ast.parse(source).body) for source in sources]
        self._statements = [statement for body in bodies for statement in body]
        self._one_liners: dict[str, tuple[list[str], ast.expr]] = {}
        for statement in self._statements:
            for name in _defines(statement):
                self._one_liners.pop(name, None)
            if isinstance(statement, ast.FunctionDef) and not statement.decorator_list:
                self._simplify(statement)

    def _simplify(self, function: ast.FunctionDef) -> None:
        # Annotations would drag in imports that the reader has no use for.
        function.returns = None
        for argument in filter(None, [*function.args.args, function.args.vararg]):
            argument.annotation = None
        match _without_docstring(function.body):
            case [ast.Return(value=ast.expr() as value) | ast.Expr(value=value)]:
                parameters = [argument.arg for argument in function.args.args]
                self._one_liners[function.name] = parameters, value

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id in self._one_liners:
            parameters, value = self._one_liners[node.func.id]
            values = dict(zip(parameters, node.args, strict=False))
            calls = [name for name, it in values.items() if isinstance(it, ast.Call)]
            used = [it.id for it in ast.walk(value) if isinstance(it, ast.Name)]
            # An argument that is a call must still be made just once.
            if len(parameters) == len(node.args) and all(used.count(it) == 1 for it in calls):
                return cast(ast.expr, _Substitute(values).visit(copy.deepcopy(value)))
        return node

    def inline(self, code: str) -> str:
        """Replaces each call of a one-line function with its line."""
        return _unparse(self.visit(ast.parse(code)))

    def needed_by(self, code: str) -> str:
        """The definitions that the code leads to, and every statement that is run for effect."""
        wanted = _names(ast.parse(code))
        while True:
            kept = [it for it in self._statements if not _defines(it) or _defines(it) & wanted]
            more = wanted.union(*map(_names, kept))
            if more == wanted:
                break
            wanted = more
        # Plain imports go first, unless something must be run before them.
        if all(map(_defines, kept)):
            kept.sort(key=lambda it: not isinstance(it, ast.Import | ast.ImportFrom))
        texts = dict.fromkeys(map(_unparse, kept))
        spaced = "\n".join(f"\n{text}\n" if "\n" in text else text for text in texts)
        return spaced.replace("\n\n\n", "\n\n").strip()
