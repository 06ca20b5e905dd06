"""Looking up methods, such as aggregators and metrics, by name: both built-in ones and those from plug-ins."""

import pkgutil
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module, metadata
from typing import ClassVar, Generic, TypeVar

from graphops.errors import InputError, did_you_mean
from graphops.settings import Settings


@dataclass(frozen=True)
class Method(Settings):
    """The base class of anything that a job can choose by name. Its dataclass fields are its settings.

    A method's module should import torch only inside functions, so that `graphops plan` starts quickly.
    """

    name: ClassVar[str]  # as written in a job file; a class that does not define its own is not registered
    order: ClassVar[int] = 100  # the sort key in messages, tables and reports


M = TypeVar("M", bound=Method)


class Registry(Generic[M]):
    """The subclasses of one kind of method, by name. They are discovered on first use.

    Args:
        kind: The base class.
        key: The job key that chooses among them, for error messages.
        package: The package whose modules define the built-in ones.
        group: The entry point group through which installed packages add more.
    """

    def __init__(self, kind: type[M], key: str, package: str, group: str | None = None) -> None:
        self._kind = kind
        self._key = key
        self._package = package
        self._group = group

    def __getitem__(self, name: str) -> type[M]:
        if name not in self._known:
            raise InputError(f"{self._key} cannot be {name!r}. {did_you_mean(str(name), self._known)}")
        return self._known[name]

    def __iter__(self) -> Iterator[type[M]]:
        return iter(self._known.values())

    @cached_property
    def _known(self) -> dict[str, type[M]]:
        known: dict[str, type[M]] = {}
        for found in pkgutil.iter_modules(import_module(self._package).__path__):
            module = import_module(f"{self._package}.{found.name}")
            known |= {value.name: value for value in vars(module).values() if self._is_method(value)}
        for entry in metadata.entry_points(group=self._group) if self._group else ():
            try:
                method = entry.load()
                if not self._is_method(method) or method.name in known:
                    raise TypeError(f"it must be a subclass of {self._kind.__name__} with a name of its own")
                known[method.name] = method
            except Exception as error:  # one broken package must not stop the jobs that do not use it
                warnings.warn(f"{entry.value} in {self._group} is left out: {error}", stacklevel=1)
        return dict(sorted(known.items(), key=lambda item: (item[1].order, item[0])))

    def _is_method(self, value: object) -> bool:
        return isinstance(value, type) and issubclass(value, self._kind) and "name" in vars(value)
