"""Make one module of a case and the project's modules that it imports."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.model import scopes
from orchestrator.model.syntax_trees import (
    FUNCTIONS,
    IMPORTS,
    Replacement,
    changed,
    is_docstring,
    number,
    rewritten,
    walk,
)
from orchestrator.worker.programs.code import dead_code
from orchestrator.worker.programs.code.code import ORIGIN, Code
from orchestrator.worker.scripts.project_files import ProjectFiles

CASE = "<case>"  # as the name of a module
INSTALLED = ""  # as the module of a Symbol
Symbol = tuple[str, str]  # a module and one of its globals, or "" for the module itself
MODULE_ATTRIBUTES = {"__package__", "__spec__", "__path__", "__loader__"}


class CannotInline(Exception):
    """Says why the script has to load the case from its files."""


@dataclass
class Module:
    name: str
    file: Path | None  # None for a package that is only a folder
    tree: ast.Module
    links: dict[str, Symbol] = field(default_factory=dict)  # what it imports from the project


class Inliner:
    """The modules that `kept` imports are the compiler's too, so they stay modules."""

    def __init__(self, project: ProjectFiles, kept: list[str]) -> None:
        self.project, self.kept = project, set[str]()
        self.modules: dict[str, Module] = {}
        self.body: list[tuple[Module, ast.stmt]] = []
        self.names: dict[Symbol, str] = {}
        self.files: dict[str, str] = {}
        for name in kept:
            self._keep(name)

    def code(self) -> Code:
        if self.project.case.suffix != ".py":
            raise CannotInline("the case is no Python file")
        self._load(CASE, self.project.case)
        self._choose_names()
        body = [self._linked(module, statement) for module, statement in self.body]
        # Of equal imports the first stays, and those from __future__ must come before all else.
        imports = {ast.unparse(x): x for x in body[::-1] if isinstance(x, IMPORTS)}
        body = [x for x in body if not isinstance(x, IMPORTS) or imports[ast.unparse(x)] is x]
        body.sort(key=lambda x: getattr(x, "module", "") != "__future__")
        tree = dead_code.without(ast.Module(body, []), dead_code.unused_definitions)
        return Code(tree, self.files)

    def _keep(self, name: str) -> None:
        top = name.partition(".")[0]
        if top not in self.kept and self.project.has_module(top):
            self.kept.add(top)
            for file in self.project.files_of(top):
                for imported in scopes.imported_modules(_parsed(file)):
                    self._keep(imported)

    def _is_own(self, name: str) -> bool:
        return name.partition(".")[0] not in self.kept and self.project.has_module(name)

    def _import(self, name: str) -> Module:
        if "." in name:
            self._import(name.rpartition(".")[0])
        return self.modules.get(name) or self._load(name, self.project.module_file(name))

    def _load(self, name: str, file: Path | None) -> Module:
        """Its statements join the body in the order in which Python would run them."""
        tree = _parsed(file) if file else ast.Module([], [])
        module = self.modules[name] = Module(name, file, tree)
        for node in walk(tree):
            if file and isinstance(node, ast.stmt | ast.Call | ast.BinOp | ast.Subscript):
                vars(node)[ORIGIN] = f"{self.project.shown(file)}:{node.lineno}"
        lines = [x for node in tree.body for x in _as_imported(node) if not is_docstring(x)]
        module.tree = ast.Module([], [])
        for line in lines:
            left = rewritten(line, lambda node: self._without_own_imports(module, node))
            module.tree.body += [left] if left else []
            if left and scopes.bound_globals(left) != {"__all__"}:
                self.body.append((module, left))
        if twice := module.links.keys() & scopes.bound_globals(module.tree):
            raise CannotInline(f"{name} both imports and defines {min(twice)}")
        return module

    def _without_own_imports(self, module: Module, node: ast.AST) -> Replacement:
        if isinstance(node, ast.Import):
            own = [alias for alias in node.names if self._is_own(alias.name)]
            for alias in own:
                self._import(alias.name)
                bound = scopes.name_of(alias) or ""
                self._link(module, bound, (alias.name if alias.asname else bound, ""))
            others = [alias for alias in node.names if alias not in own]
            return changed(node, names=others) if others else None
        if not isinstance(node, ast.ImportFrom):
            return node
        name = _absolute(node, module)
        if not self._is_own(name):
            return changed(node, module=name, level=0)
        source = self._import(name)
        for alias in node.names:
            for member in _public_names(source) if alias.name == "*" else [alias.name]:
                if member not in _globals(source) and self._is_own(f"{name}.{member}"):
                    self._import(f"{name}.{member}")
                is_itself = source is module and f"{name}.{member}" in self.modules
                target = (f"{name}.{member}", "") if is_itself else (name, member)
                self._link(module, alias.asname or member, target)
        return None

    def _link(self, module: Module, name: str, target: Symbol) -> None:
        if module.links.setdefault(name, target) != target:
            raise CannotInline(f"{module.name} imports two things as {name}")

    def _symbol(self, owner: str, name: str, depth: int = 0) -> Symbol:
        """Where the name leads in the end."""
        module = self.modules[owner]
        if not name or depth > len(self.modules):
            return owner, name
        if name in module.links:
            return self._symbol(*module.links[name], depth + 1)
        if name not in self.globals[owner] and f"{owner}.{name}" in self.modules:
            return f"{owner}.{name}", ""
        return self.globals[owner].get(name, (owner, name))

    def _choose_names(self) -> None:
        """Each global keeps its name, unless another has it or a local one would hide it."""
        self.globals = {name: _symbols(module) for name, module in self.modules.items()}
        trees = [module.tree for module in self.modules.values()]
        every = {name for tree in trees for name in scopes.every_name(tree)}
        hidden = {name for module in self.modules.values() for name in _hiding(module)}
        for name in dead_code.CASE_NAMES & _globals(self.modules[CASE]):
            self.names[self._symbol(CASE, name)] = name
        taken = {*dead_code.CASE_NAMES, *(vars(builtins) if len(trees) > 1 else ())}
        wanted = [(x, name) for found in self.globals.values() for name, x in found.items()]
        # `import a.b` can bind no other name than `a`.
        for symbol, name in sorted(wanted, key=lambda x: x[0] != (INSTALLED, x[1])):
            if symbol not in self.names:
                if name in taken or (name in hidden and symbol[0] not in (CASE, INSTALLED)):
                    owner = (symbol[0] or symbol[1]).strip("<>").split(".")[-1 if symbol[0] else 0]
                    name = scopes.unused_name(f"{owner}_{name}", every | taken)
                self.names[symbol] = name
                taken.add(name)

    def _linked(self, module: Module, statement: ast.stmt) -> ast.stmt:
        """With the names that it has in the one module."""
        places = {number(node): name for name, node in scopes.global_nodes(statement)}
        modules: dict[int, str] = {}  # the expressions that stand for one of the project's
        stored: dict[int, str] = {}

        def link(node: Any) -> Replacement:
            if isinstance(node, ast.Attribute) and number(node.value) in modules:
                owner, name = modules.pop(number(node.value)), node.attr
            elif isinstance(node, ast.Name) and number(node) in places:
                owner, name = module.name, places[number(node)]
            elif isinstance(node, FUNCTIONS):
                names = {stored.pop(x) for x in map(number, walk(node)) if x in stored}
                declared = [ast.Global(sorted(names))] if names else []
                return changed(node, body=[*declared, *node.body])
            else:
                return node
            symbol = self._symbol(owner, name)
            if not symbol[1]:
                modules[number(node)] = symbol[0]
                return node
            new = ast.Name(self._name_for(symbol, isinstance(node, ast.Attribute)), node.ctx)
            if isinstance(node, ast.Attribute) and not scopes.is_read(node):
                stored[number(new)] = new.id
            return new

        own = {name: self.names[symbol] for name, symbol in self.globals[module.name].items()}
        result = rewritten(scopes.renamed(statement, own), link)
        if modules:
            raise CannotInline(f"the module {min(modules.values())} is used as a value")
        return result

    def _name_for(self, symbol: Symbol, is_attribute: bool) -> str:
        owner, name = symbol
        if name == "__file__":
            stand_in = f"__file_{list(self.modules).index(owner)}__"
            self.files[stand_in] = str(self.modules[owner].file)
            return stand_in
        if symbol not in self.names and (is_attribute or name in MODULE_ATTRIBUTES):
            raise CannotInline(f"{owner.strip('<>')}.{name} is not plainly defined")
        return self.names.get(symbol, name)


def _parsed(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError) as error:
        raise CannotInline(f"{file.name} cannot be read as Python") from error


def _as_imported(node: ast.stmt) -> list[ast.stmt]:
    """In the script `__name__` is "__main__", which it was not in the test."""
    guards = ("__name__ == '__main__'", "'__main__' == __name__")
    return node.orelse if isinstance(node, ast.If) and ast.unparse(node.test) in guards else [node]


def _absolute(node: ast.ImportFrom, module: Module) -> str:
    if not node.level:
        return node.module or ""
    is_package = module.file is not None and module.file.name == "__init__.py"
    parts = [*module.name.split("."), *(["__init__"] if is_package else [])][: -node.level]
    if not parts:
        raise CannotInline("a relative import has no package")
    return ".".join([*parts, *filter(None, [node.module])])


def _globals(module: Module) -> set[str]:
    return scopes.bound_globals(module.tree) | module.links.keys()


def _public_names(module: Module) -> list[str]:
    for node in module.tree.body:
        if isinstance(node, ast.Assign) and scopes.bound_globals(node) == {"__all__"}:
            return [str(x.value) for x in walk(node) if isinstance(x, ast.Constant)]
    return sorted(name for name in _globals(module) if not name.startswith("_"))


def _symbols(module: Module) -> dict[str, Symbol]:
    """Modules that import the same installed thing share its name."""
    imported = scopes.imported_names(module.tree)
    names = sorted(scopes.bound_globals(module.tree) - {"*"})
    return {x: (INSTALLED, imported[x]) if x in imported else (module.name, x) for x in names}


def _hiding(module: Module) -> Iterator[str]:
    """Its local names that it also takes from another module, as in `size = config.size`."""
    reached = {target for name, (_, target) in module.links.items() if target != name}
    if module.links:
        reached |= {x.attr for x in walk(module.tree) if isinstance(x, ast.Attribute)}
    for scope in (x for x in walk(module.tree) if isinstance(x, scopes.SCOPES)):
        yield from scopes.local_names(scope) & reached
