"""Detects when the code that defines a result has been edited or replaced.

Native kernels, `jit`'s cache and a work folder's cache are valid only while the JAX
code is unchanged. Each of them checks that here.
"""

import ast
import dataclasses
import functools
import hashlib
import importlib
import linecache
import operator
import pkgutil
import sys
import threading
import types
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

_PACKAGE = "bvwc_jax"
_FOLDER = __file__.rpartition("core")[0]
_STANDARD_LIBRARY = str(ast.__file__).removesuffix("ast.py")
# The folders that hold the mathematics.
_LAYERS = "core neighbors descriptors coding codebooks pooling encoder heads method"
_PREFIXES = tuple(f"{_PACKAGE}.{layer}." for layer in _LAYERS.split())
# These modules check arguments and dispatch calls. They cannot change a result.
_PLUMBING = (
    "native",
    "core.compiling",
    "core.arguments",
    "core.definitions",
    "core.errors",
    "core.meshes",
)
_DEEPEST = 8
# Python 3.11's parser can fail if two threads use it at once.
_PARSING = threading.Lock()
_NOT_CODE = ("annotation", "returns", "ctx", "type_comment", "type_params", "kind")


def function_digest(function: Any) -> str:
    """Identifies a function with all the functions and constants that it names.

    It ignores comments, docstrings, annotations and the values that a closure holds,
    and is the same on every version of Python.
    """
    return _hashed(_Walk(portable=True).tokens(function))


def class_digest(kind: Any) -> str:
    """Identifies a class or a function, with all the code and values it reaches."""
    return _hashed(_Walk(portable=False).tokens(kind))


def method_digest() -> str:
    """Identifies all of the package's mathematics, as this process has it now."""
    walk, tokens = _Walk(portable=False), list[str]()
    for prefix in _PREFIXES:
        layer = importlib.import_module(prefix.rstrip("."))
        for found in pkgutil.iter_modules(layer.__path__, prefix):
            if not _is_plumbing(found.name):
                module = importlib.import_module(found.name)
                tokens += walk.named(_members(module), vars(module))
    return _hashed(tokens)


def latest(function: Any) -> Any:
    """Returns the function that now has this function's name in its module.

    Python binds a default argument once, so a replacement would not reach it.
    """
    module = str(getattr(function, "__module__", ""))
    if not (module.startswith(_PREFIXES) and "." not in function.__qualname__):
        return function
    return getattr(sys.modules[module], function.__name__, function)


def _hashed(tokens: Any) -> str:
    return hashlib.sha256("\n".join(tokens).encode()).hexdigest()[:12]


def _members(owner: Any) -> list[str]:
    return sorted(x for x in vars(owner) if x == "__call__" or not x.startswith("__"))


def _is_plumbing(module: object) -> bool:
    return str(module).removeprefix(f"{_PACKAGE}.").startswith(_PLUMBING)


def is_library(file: object) -> bool:
    """Whether a file belongs to Python itself or to another installed package."""
    name = str(file)
    installed = "-packages" in name or name.startswith((_STANDARD_LIBRARY, "<frozen"))
    return installed and not name.startswith(_FOLDER)


def _is_users(namespace: Any) -> bool:
    """Whether a module's or a class's names are from outside the package."""
    owner = namespace.get("__name__") or namespace.get("__module__")
    return str(owner).partition(".")[0] != _PACKAGE


def _is_followed(module: Any) -> bool:
    """Whether a module holds our mathematics or a user's code."""
    file = getattr(module, "__file__", None)
    if file is None:  # Built into Python, unless it is a notebook.
        return getattr(module, "__name__", "__main__") == "__main__"
    return not (is_library(file) or _is_plumbing(module.__name__))


def _namespace_of(module: types.ModuleType, names: Any) -> dict[str, Any]:
    """A module's names, with those among `names` that it would load on first use."""
    public = set(vars(module).get("__all__", ())).intersection(names)
    return vars(module) | {name: getattr(module, name, None) for name in public}


class _Walk:
    """Turns a value into tokens, following the names in any code that it has."""

    def __init__(self, portable: bool) -> None:
        self._portable, self._seen = portable, dict[Any, int]()

    def named(self, names: Any, namespace: Any) -> Iterator[str]:
        for name in names:
            if name in namespace:
                yield name
                value = namespace[name]
                if not isinstance(value, types.ModuleType):
                    yield from self.tokens(value)
                    if not self._portable and _is_users(namespace):
                        yield from self._contents(value)
                elif _is_followed(value) and value not in self._seen:
                    self._seen[value] = 0  # Modules can hold each other.
                    yield from self.named(names, _namespace_of(value, names))
                    del self._seen[value]

    def _contents(self, value: Any, depth: int = 0) -> Iterator[str]:
        """Yields the tokens of a user's dict, list or dataclass of constants.

        The package's own containers are caches and registries, so they are skipped.
        """
        match value:
            case _ if depth > _DEEPEST:
                return
            case Mapping():
                items: Any = value.items()
            case list() | tuple():
                items = value
            case set() | frozenset():
                items = sorted(value, key=repr)
            case _ if isinstance(value, types.SimpleNamespace) or (
                dataclasses.is_dataclass(value) and not isinstance(value, type)
            ):
                items = getattr(value, "__dict__", {}).items()
            case _:
                yield from self.tokens(value) if depth else ()
                return
        for item in items:
            yield from self._contents(item, depth + 1)

    def tokens(self, value: Any) -> Iterator[str]:
        match value:
            case None | int() | float() | str() | bytes():
                yield repr(value)
            case np.ndarray() | np.generic() if value.dtype.kind in "biuf":
                # Rounded, since libraries differ in the last bits of an exponential.
                rounded = np.round(np.asarray(value, float), 7) + 0.0
                yield hashlib.sha256(rounded.tobytes()).hexdigest()
            case tuple():
                for item in value:
                    yield from self.tokens(item)
            case dict():
                tables = {str(key): x for key, x in value.items() if _is_function(x)}
                yield from self.named(sorted(tables), tables)
            case staticmethod() | classmethod() | types.MethodType():
                yield from self.tokens(value.__func__)
            case property():
                yield from self.tokens(value.fget)
            case functools.partial():
                held = value.func, *value.args, *value.keywords.values()
                yield from self._held(held)
            case types.FunctionType() | type() if value in self._seen:
                yield f"as number {self._seen[value]}"
            case types.FunctionType():
                yield from self._of_function(value)
            case type():
                yield from self._of_class(value)
            case jax.Array() if not isinstance(value, jax.core.Tracer):
                typed = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
                yield from self.tokens(
                    np.asarray(jax.random.key_data(value) if typed else value)
                )
            case _ if callable(value) and hasattr(value, "__wrapped__"):
                yield from self.tokens(value.__wrapped__)
            case _ if callable(value):
                yield from self._of_class(type(value), named=False)

    def _held(self, values: Any) -> Iterator[str]:
        for value in values:
            if callable(value) or not self._portable:
                yield from self.tokens(value)

    def _of_class(self, kind: type, named: bool = True) -> Iterator[str]:
        # Some versions of JAX put a module before the name of `Array`.
        yield kind.__name__.rpartition(".")[2] if named else "callable"
        if self._portable or kind in self._seen:
            return
        self._seen[kind] = len(self._seen)
        for base in kind.__mro__:
            module = sys.modules.get(base.__module__)
            if module is None or _is_followed(module):
                yield from self.named(_members(base), vars(base))

    def _of_function(self, function: types.FunctionType) -> Iterator[str]:
        code, module = function.__code__, function.__globals__.get("__name__")
        if is_library(code.co_filename) or _is_plumbing(module):
            inner = getattr(function, "__wrapped__", None)
            yield from self.tokens(inner) if inner else [function.__name__]
            return
        self._seen[function] = len(self._seen)
        from_source = self._portable and code.co_filename.startswith(_FOLDER)
        text, names = _source_of(code) if from_source else _bytecode_of(code)
        yield text
        yield from self.named(names, function.__globals__)
        yield from self._held(map(_content, function.__closure__ or ()))
        yield from self._held(function.__defaults__ or ())
        yield from self._held((function.__kwdefaults__ or {}).values())


def _is_function(value: Any) -> bool:
    return callable(value) and not isinstance(value, type)


def _content(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has no value yet.
        return None


@functools.lru_cache(maxsize=4096)
def _bytecode_of(code: types.CodeType) -> tuple[str, list[str]]:
    """A text that stands for compiled code, and the names that the code reads."""
    parts, names = [code.co_code.hex(), repr(code.co_names)], set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            text, inner = _bytecode_of(constant)
            parts.append(text)
            names.update(inner)
        elif isinstance(constant, frozenset):  # Its order differs between processes.
            parts.extend(sorted(map(repr, constant)))
        else:
            parts.append(repr(constant))
    return _hashed(parts), sorted(names)


@functools.lru_cache(maxsize=4096)
def _source_of(code: types.CodeType) -> tuple[str, list[str]]:
    """Like `_bytecode_of`, but from the source of the enclosing function."""
    linecache.checkcache(code.co_filename)
    for node in _statements("".join(linecache.getlines(code.co_filename))):
        if code.co_firstlineno <= (node.end_lineno or 0):
            names = set[str]()
            return _hashed(_syntax(node, names)), sorted(names)
    return _bytecode_of(code)


@functools.lru_cache(maxsize=64)
def _statements(source: str) -> list[ast.stmt]:
    try:
        with _PARSING:
            module = ast.parse(source)
    except SyntaxError:  # It is being edited.
        return []
    bodies = (x.body if isinstance(x, ast.ClassDef) else [x] for x in module.body)
    return [statement for body in bodies for statement in body]


def _syntax(node: Any, names: set[str]) -> Iterator[str]:
    """The tokens of a syntax tree. It adds the names that it meets to `names`."""
    match node:
        case ast.Expr(value=ast.Constant()) | ast.JoinedStr() | None:
            return  # A docstring, or the text of a message.
        case ast.Name(name) | ast.Attribute(attr=name):
            names.add(name)
    if isinstance(node, list):
        for item in node:
            yield from _syntax(item, names)
    elif isinstance(node, ast.AST):
        yield type(node).__name__
        for field, child in ast.iter_fields(node):
            if field not in _NOT_CODE and (inner := list(_syntax(child, names))):
                yield from (field, "(", *inner, ")")
    else:
        yield repr(node)


class _Bindings:
    """Watches what the names in the pure modules and their classes are bound to."""

    def __init__(self) -> None:
        self._modules, self._owners = 0, dict[Any, tuple[list[str], list[Any]]]()
        self._replaced: list[Any] = []
        self._changes = 0

    def _watch(self, owner: Any) -> None:
        if owner not in self._owners:
            names = _members(owner)
            self._owners[owner] = names, [vars(owner)[name] for name in names]

    def state(self) -> int:
        """Returns a number that identifies the current replacements, or 0 for none."""
        if self._modules != len(sys.modules):
            self._modules = len(sys.modules)
            for name, module in list(sys.modules.items()):
                if name.startswith(_PREFIXES) and not _is_plumbing(name):
                    self._watch(module)
                    for value in list(vars(module).values()):
                        if isinstance(value, type) and value.__module__ == name:
                            self._watch(value)
        replaced: list[Any] = []
        for owner, (names, first) in list(self._owners.items()):
            now = list(map(vars(owner).get, names))
            if not all(map(operator.is_, now, first)):
                replaced += now
        same = len(replaced) == len(self._replaced)
        if not (same and all(map(operator.is_, replaced, self._replaced))):
            self._replaced, self._changes = replaced, self._changes + 1
        return self._changes if replaced else 0


_bindings = _Bindings()
# Part of every `jit`'s key, so that no trace outlives a replacement.
_state = jax.make_user_context(0)


def notice_replacements() -> None:
    """Makes `jit` trace again if one of the package's functions has been replaced."""
    if (state := _bindings.state()) != _state.value:
        _state.set_global(state)
