"""Records all that running a module can change, so that it can be put back.

A deep copy would not do: it doubles the weights, fails on a lock or a file, and leaves closures on the original.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import partial
from random import Random, SystemRandom
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch._ops import OperatorBase, OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from arm_passes.ir.encoding import Array

_COPIED_BUFFER_BYTES = 16 << 20
_ATOMS = frozenset({bool, bytes, complex, float, int, str, type(None)})
_MODULE_TABLES = ("_buffers", "_modules", "_parameters")
_UNSET = object()


class _Record(Protocol):
    def changes(self) -> list[str]:
        """The attributes that are no longer as recorded."""

    def put_back(self) -> None: ...


class Snapshot:
    """The state of some modules at one moment.

    Parameters and large buffers are shared, not copied. Under `watching`, each is copied before it is written.
    """

    def __init__(self, *modules: nn.Module) -> None:
        self._records: list[_Record] = []
        self._tensors: list[_TensorRecord] = []
        pending, seen = deque[tuple[str, object]](("", module) for module in modules), dict[int, object]()
        while pending:
            name, value = pending.popleft()
            if id(value) not in seen:
                seen[id(value)] = value
                pending += (child for child in self._record(name, value) if type(child[1]) not in _ATOMS)
        weights = {id(weight) for module in modules for weight in module.parameters()}
        buffers, room = {id(buffer) for module in modules for buffer in module.buffers()}, _COPIED_BUFFER_BYTES
        for record in sorted(self._tensors, key=lambda record: record.alias.nbytes):
            room -= record.alias.nbytes * (id(record.tensor) in buffers)
            if id(record.tensor) not in weights and (id(record.tensor) not in buffers or room >= 0):
                record.copy_values()

    def changes(self) -> list[str]:
        return list(dict.fromkeys(name for record in self._records for name in record.changes()))

    def restore(self) -> None:
        for record in self._records:
            if record.changes():
                record.put_back()

    def watching(self) -> AbstractContextManager[object]:
        return _CopyBeforeWrite(record for record in self._tensors if record.values is None)

    def _record(self, name: str, value: object) -> Iterable[tuple[str, object]]:
        """Records one value, and returns the values that it holds, with their names."""
        match value:
            case Tensor() if value.layout == torch.strided and type(value.data) is Tensor and not value.is_meta:
                self._tensors.append(_TensorRecord(name, value, value.data))
                self._records.append(self._tensors[-1])
            case np.ndarray() if value.flags.writeable and value.dtype != object and not isinstance(value, np.memmap):
                self._records.append(_ArrayRecord(name, value, value.copy()))
            case Random() | torch.Generator() if not isinstance(value, SystemRandom):
                self._records.append(_GeneratorRecord(name, value))
            case dict():
                self._records.append(_MappingRecord(name, value, dict(value)))
                return ((_child(name, key), item) for key, item in value.items())
            case list() | deque() | set():
                self._records.append(_CollectionRecord(name, value, list(value)))
                return ((name, item) for item in value)
            case tuple():
                return ((name, item) for item in value)
            case MethodType():
                return [(name, value.__self__), (name, value.__func__)]
            case partial():
                return [(name, value.func), (name, value.args), (name, value.keywords)]
            case FunctionType() if _is_users(value.__module__):
                cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
                return [*cells, (name, value.__defaults__)]
            case CellType():
                return self._record_attributes(name, value, {"cell_contents": name})
            case type() | ModuleType():
                pass
            case _ if isinstance(value, nn.Module | SimpleNamespace) or _is_users(type(value).__module__):
                slots = {slot: _child(name, slot) for slot in _slots_of(type(value))}
                return [(name, getattr(value, "__dict__", None)), *self._record_attributes(name, value, slots)]
        return ()

    def _record_attributes(self, name: str, owner: object, names: Mapping[str, str]) -> list[tuple[str, object]]:
        records = [_AttributeRecord(shown, owner, key, _attribute(owner, key)) for key, shown in names.items()]
        self._records += records
        return [(record.name, record.value) for record in records]


def _is_users(module: str | None) -> bool:
    """Other threads may share a logger, a queue or one of torch's own objects, so those are left alone."""
    top = (module or "").partition(".")[0]
    return top == "__main__" or (top not in sys.stdlib_module_names and top not in ("numpy", "torch"))


def _child(name: str, key: object) -> str:
    return name if key in _MODULE_TABLES or not isinstance(key, str | int) else f"{name}.{key}".lstrip(".")


def _slots_of(kind: type) -> Iterator[str]:
    bases = (base for base in kind.__mro__ if "__slots__" in vars(base))
    return (key for base in bases for key, member in vars(base).items() if isinstance(member, MemberDescriptorType))


def _attribute(owner: object, key: str) -> object:
    with suppress(AttributeError, ValueError):  # an empty slot or cell
        return getattr(owner, key)
    return _UNSET


@dataclass
class _MappingRecord:
    name: str
    mapping: MutableMapping[object, object]
    items: dict[object, object]

    def changes(self) -> list[str]:
        if not self.mapping and not self.items:
            return []
        now = dict(self.mapping)
        keys = (key for key in self.items | now if now.get(key, _UNSET) is not self.items.get(key, _UNSET))
        return [_child(self.name, key) for key in keys]

    def put_back(self) -> None:
        self.mapping.clear()
        for key, item in self.items.items():
            self.mapping[key] = item


@dataclass
class _CollectionRecord:
    name: str
    collection: list[object] | deque[object] | set[object]
    items: list[object]

    def changes(self) -> list[str]:
        return [self.name] * (list(map(id, self.collection)) != list(map(id, self.items)))

    def put_back(self) -> None:
        self.collection.clear()
        if isinstance(self.collection, set):
            self.collection.update(self.items)
        else:
            self.collection.extend(self.items)


@dataclass
class _AttributeRecord:
    name: str
    owner: object
    key: str
    value: object

    def changes(self) -> list[str]:
        return [self.name] * (_attribute(self.owner, self.key) is not self.value)

    def put_back(self) -> None:
        if self.value is _UNSET:
            delattr(self.owner, self.key)
        else:
            setattr(self.owner, self.key, self.value)


@dataclass
class _ArrayRecord:
    name: str
    array: Array
    values: Array

    def changes(self) -> list[str]:
        return [self.name] * (self.array.tobytes() != self.values.tobytes())

    def put_back(self) -> None:
        self.array[...] = self.values


class _GeneratorRecord:
    def __init__(self, name: str, generator: Random | torch.Generator) -> None:
        self._name, self._generator = name, generator
        self._state = self._read()
        self._write: Callable[[], object]
        if isinstance(generator, Random):
            self._write = partial(generator.setstate, generator.getstate())
        else:
            self._write = partial(generator.set_state, generator.get_state())

    def _read(self) -> object:
        return (
            self._generator.getstate() if isinstance(self._generator, Random) else self._generator.get_state().tolist()
        )

    def changes(self) -> list[str]:
        return [self._name] * (self._read() != self._state)

    def put_back(self) -> None:
        self._write()


@dataclass
class _TensorRecord:
    """A tensor as it was. `alias` keeps the tensor's storage, which assigning to its `data` replaces."""

    name: str
    tensor: Tensor
    alias: Tensor
    values: Tensor | None = None

    def copy_values(self) -> None:
        self.values = self.alias.clone()

    def changes(self) -> list[str]:
        return [self.name] * (self._is_moved() or self._is_written())

    def put_back(self) -> None:
        if self._is_moved():
            self.tensor.data = self.alias
        if self.values is not None and self._is_written():
            with torch.inference_mode():  # the tensor may have been made in it
                self.alias.copy_(self.values)

    def _is_moved(self) -> bool:
        now, then = ((x.data_ptr(), x.shape, x.stride(), x.dtype) for x in (self.tensor, self.alias))
        return now != then

    def _is_written(self) -> bool:
        now, then = self.alias, self.values
        return not (then is None or torch.equal(now, then) or ((now == then) | (now.isnan() & then.isnan())).all())


class _CopyBeforeWrite(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, shared: Iterable[_TensorRecord]) -> None:
        TorchDispatchMode.__init__(self)
        self._shared: dict[int, list[_TensorRecord]] = {}
        for record in shared:
            self._shared.setdefault(record.alias.untyped_storage().data_ptr(), []).append(record)

    def __torch_dispatch__(
        self, func: OperatorBase, types: object, args: Sequence[object] = (), kwargs: Mapping[str, object] | None = None
    ) -> object:
        kwargs = kwargs or {}
        if isinstance(func, OpOverload) and func._schema.is_mutable:
            for position, parameter in enumerate(func._schema.arguments):
                if parameter.alias_info and parameter.alias_info.is_write:
                    self._before_writing(args[position] if position < len(args) else kwargs.get(parameter.name))
        return func(*args, **kwargs)

    def _before_writing(self, argument: object) -> None:
        for tensor in tree_leaves(argument):
            if isinstance(tensor, Tensor) and tensor.layout == torch.strided:
                for record in self._shared.pop(tensor.untyped_storage().data_ptr(), ()):
                    record.copy_values()
