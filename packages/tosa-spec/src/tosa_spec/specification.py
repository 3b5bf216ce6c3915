"""Specification strings such as `TOSA-1.0+INT+int16`, as immutable values."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import ClassVar, Generic, TypeVar

from packaging.version import InvalidVersion, Version

T = TypeVar("T")

_GRAMMAR = re.compile(r"TOSA-([0-9]{1,9}\.[0-9]{1,9}(?:\.[0-9]{1,9})?)((?:\+[^+]*)*)")
_LEVEL, _SUBSET = "8k", "u55"


@dataclass(frozen=True, init=False, repr=False)
class TosaSpecification(ABC):
    """A version of TOSA with its profiles, extensions, level and subset. The order of tokens does not matter."""

    version: Version
    profiles: tuple[str, ...]
    extensions: tuple[str, ...]
    level_8k: bool
    is_U55_subset: bool

    release: ClassVar[tuple[int, int]]
    available_profiles: ClassVar[tuple[str, ...]] = ("INT", "FP")
    valid_extensions: ClassVar[Mapping[str, tuple[str, ...]]]

    def __init__(self, version: Version, extras: Iterable[str]) -> None:
        tokens = list(extras)
        if version.release[:2] != self.release or version != Version(
            f"{version.major}.{version.minor}.{version.micro}"
        ):
            raise ValueError(f"{type(self).__name__} is for version {self.release[0]}.{self.release[1]}, not {version}")
        profiles = tuple(profile for profile in self.available_profiles if profile in tokens)
        permitted = dict.fromkeys(name for profile in profiles for name in self.valid_extensions[profile])
        valid = [*self.available_profiles, *permitted, _LEVEL, *([_SUBSET] if "INT" in profiles else [])]
        for token in tokens:
            if token not in valid:
                chosen = "+".join(profiles) or "no profile"
                raise ValueError(f"{token!r} is not valid for TOSA {version} with {chosen}; use: {', '.join(valid)}")
            if tokens.count(token) > 1:
                raise ValueError(f"{token!r} is given more than once")
        if not profiles:
            raise ValueError(f"a TOSA specification needs a profile: {' or '.join(self.available_profiles)}")
        vars(self).update(
            version=Version(".".join(map(str, version.release[: 3 if version.micro else 2]))),
            profiles=profiles,
            extensions=tuple(name for name in permitted if name in tokens),
            level_8k=_LEVEL in tokens,
            is_U55_subset=_SUBSET in tokens,
        )

    def __repr__(self) -> str:
        flags = [_LEVEL] * self.level_8k + [_SUBSET] * self.is_U55_subset
        return "+".join([f"TOSA-{self.version}", *self.profiles, *self.extensions, *flags])

    @abstractmethod
    def support_integer(self) -> bool:
        """Whether the INT profile is present."""

    @abstractmethod
    def support_float(self) -> bool:
        """Whether the FP profile is present."""

    @abstractmethod
    def support_extension(self, extension: str) -> bool:
        """Whether the extension is present; false for an unknown name."""

    @staticmethod
    def create_from_string(repr: str) -> TosaSpecification:
        """Parse `TOSA-<version>+<token>+...`, or raise `ValueError`."""
        match = _GRAMMAR.fullmatch(repr)
        if not match:
            raise ValueError(f"{repr!r} is not a TOSA specification, which looks like 'TOSA-1.0+INT+int16'")
        version = Version(match[1])
        return _class_for(version)(version, match[2].split("+")[1:])

    @classmethod
    def all_versions_and_profiles(cls) -> list[TosaSpecification]:
        """Every specification of one profile and nothing else, by version and then INT, FP."""
        return [
            kind(Version(f"{kind.release[0]}.{kind.release[1]}"), [profile])
            for kind in _CLASSES
            for profile in kind.available_profiles
        ]

    @classmethod
    def all_versions_for_profile(cls, profile: str) -> list[TosaSpecification]:
        """The entries of `all_versions_and_profiles` with this profile, given in any case."""
        if profile.upper() not in cls.available_profiles:
            raise ValueError(f"{profile!r} is not a TOSA profile; use: {', '.join(cls.available_profiles)}")
        return [spec for spec in cls.all_versions_and_profiles() if profile.upper() in spec.profiles]

    @classmethod
    def all_profiles_for_version(cls, version: Version | str) -> list[TosaSpecification]:
        """The entries of `all_versions_and_profiles` with this version; a `TOSA-` prefix and a patch are ignored."""
        try:
            kind = _class_for(Version(str(version).removeprefix("TOSA-")))
        except InvalidVersion:
            raise ValueError(f"{version!r} is not a TOSA version; use: 1.0, 1.1") from None
        return [spec for spec in cls.all_versions_and_profiles() if type(spec) is kind]


class Tosa_1_00(TosaSpecification):
    """A specification of TOSA 1.0."""

    release = (1, 0)
    valid_extensions = MappingProxyType(
        {
            "INT": ("int16", "int4", "doubleround", "inexactround", "var", "cf", "dynamic"),
            "FP": ("bf16", "fp8e4m3", "fp8e5m2", "fft", "var", "cf", "dynamic"),
        }
    )

    def support_integer(self) -> bool:
        return "INT" in self.profiles

    def support_float(self) -> bool:
        return "FP" in self.profiles

    def support_extension(self, extension: str) -> bool:
        return extension in self.extensions


class Tosa_1_1(Tosa_1_00):
    """A specification of TOSA 1.1, as drafted in the schema of tosa-tools 2026.11."""

    release = (1, 1)
    valid_extensions = MappingProxyType(
        {
            "INT": (*Tosa_1_00.valid_extensions["INT"], "shape", "int64"),
            "FP": (*Tosa_1_00.valid_extensions["FP"], "random", "mxfp", "blockscale_ue5m3", "shape", "int64"),
        }
    )


_CLASSES = (Tosa_1_00, Tosa_1_1)


def _class_for(version: Version) -> type[Tosa_1_00]:
    for kind in _CLASSES:
        if kind.release == version.release[:2]:
            return kind
    raise ValueError(f"'{version}' is not a TOSA version; use: 1.0, 1.1")


def _keys(spec: TosaSpecification) -> list[tuple[tuple[int, int], str]]:
    """Version and profile, FP before INT."""
    return [(spec.release, profile) for profile in reversed(spec.profiles)]


def tosa_spec_in_set(spec: TosaSpecification, specs: Iterable[TosaSpecification]) -> bool:
    """Whether one of `specs` has the version of `spec` and one of its profiles."""
    return any(key in _keys(other) for other in specs for key in _keys(spec))


class TosaSpecMapping(Generic[T]):
    """Lists of values, filed by version and profile."""

    def __init__(self) -> None:
        self._values: dict[tuple[tuple[int, int], str], list[T]] = {}

    def add(self, spec: TosaSpecification, value: T) -> None:
        """Append `value` under a specification that has one profile, no extension and no subset."""
        if spec.extensions or spec.is_U55_subset or len(spec.profiles) > 1:
            raise ValueError(f"a key has one profile, no extension and no subset, unlike {spec}")
        self._values.setdefault(_keys(spec)[0], []).append(value)

    def get(self, spec: TosaSpecification) -> list[T]:
        """The values for this version and its profiles, those for FP first. `KeyError` if there are none."""
        values = [value for key in _keys(spec) for value in self._values.get(key, ())]
        if not values:
            raise KeyError(f"nothing is registered for {spec}")
        return values
