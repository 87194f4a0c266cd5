"""Imports the Python modules of a robot folder, apart from those of every other folder.

Each loaded folder is a package with a name of its own. Its modules get an `__import__` that looks in the folder
first, so `import kinematics` finds the neighbour whenever it runs, and nothing changes for the rest of the program.
"""

import builtins
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, FileFinder, ModuleSpec, SourceFileLoader
from itertools import count
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from servoloop.core.errors import describe

_package_numbers = count(1)


class FolderModules:
    """One fresh import of a folder: a second instance reads the files again."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._root = folder, folder.absolute()
        self._package = f"_robot_folder_{next(_package_numbers)}"
        self._full_names: dict[str, str] = {}
        self.files: dict[str, Path] = {}
        """The source files imported so far: each one's absolute path, and its path within the folder."""
        self.builtins = vars(builtins) | {"__import__": self._import}
        # `importlib.import_module` does not go through `__import__`, so the folder gets its own.
        self._importlib = ModuleType("importlib")
        vars(self._importlib).update(__getattr__=partial(getattr, importlib), import_module=self._import_module)
        package = ModuleSpec(self._package, None, is_package=True)
        sys.modules[self._package] = importlib.util.module_from_spec(package)
        _FINDER.folders[self._package] = self

    def load(self, name: str) -> ModuleType:
        return importlib.import_module(f"{self._package}.{name}")

    def explain(self, error: BaseException, otherwise: Path) -> str:
        """An error from the folder's code in one line, with its file and line, or else with the file `otherwise`."""
        frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        cause = describe(error).replace(f"{self._package}.", "")
        if isinstance(error, SyntaxError) and error.filename in self.files:
            frames.append((error.filename, error.lineno))
            cause = f"{type(error).__name__}: {error.msg}"
        elif isinstance(error, SystemExit):
            cause = f"it called sys.exit({'' if error.code is None else repr(error.code)}), which a task must not do."
        places = [(self.files[file], line) for file, line in frames if file in self.files]
        if not places:
            return f"{otherwise}: {cause}"
        (outer_file, outer_line), (file, line) = places[0], places[-1]
        caller = "" if file == outer_file else f" (reached from {outer_file}, line {outer_line})"
        return f"{self._folder / file}, line {line}: {cause}{caller}"

    def find_spec(self, full_name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """As Python searches `path`, but with no cache of the folders' contents and no bytecode."""
        loaders: Any = ((ExtensionFileLoader, EXTENSION_SUFFIXES), (partial(_SourceLoader, self), [".py"]))
        found = [FileFinder(folder, *loaders).find_spec(full_name) for folder in path or self._search_path()]
        # A module or a package comes before a plain folder of the same name.
        return min(filter(None, found), key=lambda spec: spec.loader is None, default=None)

    def note_file(self, path: str) -> None:
        inside = Path(path).is_relative_to(self._root)
        self.files[path] = Path(path).relative_to(self._root) if inside else Path(path)

    def _search_path(self) -> list[str]:
        """The folder, and those within it that its code has put on `sys.path`."""
        entries = [Path(entry).absolute() for entry in sys.path if "site-packages" not in str(entry)]
        roots = (self._root, self._root.resolve())
        within = [self._root / each.relative_to(root) for each in entries for root in roots if root in each.parents]
        return [str(folder) for folder in (self._root, *within)]

    def _full_name(self, name: str) -> str:
        """The name under which an absolute import is kept in `sys.modules`."""
        if name not in self._full_names:
            self._full_names[name] = f"{self._package}.{name}" if self._holds(name.partition(".")[0]) else name
        return self._full_names[name]

    def _holds(self, top_name: str) -> bool:
        spec = self.find_spec(f"{self._package}.{top_name}", None) if top_name else None
        if spec is None or top_name in sys.builtin_module_names:
            return False
        if spec.loader is not None:
            return True
        # A plain folder, such as one of meshes, hides no installed module.
        installed = importlib.util.find_spec(top_name)
        return installed is None or installed.origin is None

    def _import(
        self,
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        full_name = name if level else self._full_name(name)
        module = builtins.__import__(full_name, globals, locals, fromlist, level)
        if full_name != name and not fromlist:  # `import a.b` binds `a`.
            return sys.modules[f"{self._package}.{name.partition('.')[0]}"]
        return self._importlib if module is importlib else module

    def _import_module(self, name: str, package: str | None = None) -> ModuleType:
        return importlib.import_module(self._full_name(name), package and self._full_name(package))


class _SourceLoader(SourceFileLoader):
    def __init__(self, modules: FolderModules, full_name: str, path: str) -> None:
        super().__init__(full_name, path)
        self._modules = modules

    def get_code(self, fullname: str) -> CodeType:
        """Always from the source: bytecode would be left in the user's folder, and can outlive a quick edit."""
        self._modules.note_file(self.path)
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._modules.builtins
        super().exec_module(module)


class _Finder:
    """Passes each import within a folder's package to that folder."""

    def __init__(self) -> None:
        self.folders: dict[str, FolderModules] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        folder = self.folders.get(name.partition(".")[0])
        return folder.find_spec(name, path) if folder else None


_FINDER = _Finder()
sys.meta_path.insert(0, _FINDER)
