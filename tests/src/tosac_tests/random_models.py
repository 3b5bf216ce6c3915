"""Seeded random models with random options, judged at three levels: eager PyTorch, the TOSA graphs, the payloads."""

import math
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import nn

import tosac
from tosac_tests.judging import as_stored, sqnr_db
from tosac_tests.random_layers import LAYERS

SIZES = {"u55": (128, 128, 32, 64, 256), "u65": (256, 512), "u85": (256, 256, 128, 512, 1024, 2048)}
SIZES["cortex"] = ("m0plus", "m3", "m4", "m55")
_REJECTIONS = ("Vela", "The program of")

_MOST_ELEMENTS = 12_000
_CALIBRATION_SAMPLES, _UNSEEN_SAMPLES = 24, 3
# How much worse than the model with 8-bit noise in every value a program may be.
_MARGIN_DB, _MARGIN_SHARE, _ENOUGH_DB = 15.0, 0.25, 20.0


@dataclass(frozen=True)
class Input:
    """Floats lie between -2 and 2, and integers from 0 to `high`."""

    shape: tuple[int, ...]
    dtype: torch.dtype = torch.float32
    high: int = 8

    def draw(self) -> torch.Tensor:
        if self.dtype.is_floating_point:
            return torch.rand(self.shape) * 4 - 2
        return torch.randint(2 if self.dtype == torch.bool else self.high, self.shape).to(self.dtype)


@dataclass(frozen=True)
class Step:
    """A layer, applied to the values with these numbers."""

    layer: nn.Module
    operands: tuple[int, ...]


class Model(nn.Module):
    """Value `i` is defined by `values[i]`. Only what the outputs need is kept."""

    def __init__(self, values: dict[int, Input | Step], outputs: Sequence[int]) -> None:
        super().__init__()
        needed = set(outputs)
        for number, value in reversed(values.items()):
            needed.update(value.operands if number in needed and isinstance(value, Step) else ())
        self.values, self.outputs = {n: value for n, value in values.items() if n in needed}, tuple(outputs)
        self.inputs = {n: value for n, value in self.values.items() if isinstance(value, Input)}
        self.layers = nn.ModuleDict({str(n): v.layer for n, v in self.values.items() if isinstance(v, Step)})
        self.eval()

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        known = self.evaluate(inputs, lambda _, value: value)
        return [known[number] for number in self.outputs]

    def evaluate(self, inputs: Sequence[torch.Tensor], after: Callable) -> dict[int, torch.Tensor]:
        known = {number: after(number, x) for number, x in zip(self.inputs, inputs, strict=True)}
        for name, layer in self.layers.items():
            known[int(name)] = after(int(name), layer(*map(known.get, self.values[int(name)].operands)))
        return known

    def draw(self) -> tuple[torch.Tensor, ...]:
        return tuple(value.draw() for value in self.inputs.values())

    def __repr__(self) -> str:
        lines = [
            f"v{n} = {v.dtype}{list(v.shape)}"
            if isinstance(v, Input)
            else f"v{n} = {v.layer!r}({', '.join(f'v{operand}' for operand in v.operands)})"
            for n, v in self.values.items()
        ]
        return "\n".join([*lines, "return " + ", ".join(f"v{number}" for number in self.outputs)])


@dataclass(frozen=True)
class Job:
    model: Model
    target: str
    options: dict[str, object] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.target} {self.options}\n{self.model!r}"


@dataclass(frozen=True)
class Verdict:
    """`failure` starts with the level that is wrong: "payload", "graph" or "compile"."""

    failure: str = ""
    repairs: tuple[str, ...] = ()
    """Those that kept an operator on the NPU, and those that moved one to the CPU."""


def random_jobs(seed: int, families: Sequence[str]) -> list[Job]:
    """One model, for one size of each family of NPUs, or with "cortex" for one CPU."""
    torch.manual_seed(seed)
    grower = _Grower(random.Random(seed))
    model, pick = grower.grow(grower.rng.randint(2, 9)), grower.pick
    jobs = []
    for family in families:
        options = {
            "precision": pick("int8", "int8", "a16w8"),
            "io": pick("float", "float", "float", "int8", "uint8", "int16"),
            "channels_last_io": pick(False, False, True),
            "optimize": pick("performance", "performance", "performance", "size"),
            "weight_bits": pick(*[8] * 9, 4),
            "memory_mode": pick(None, None, None, "Shared_Sram" if family == "u65" else "Sram_Only"),
        }
        if family == "cortex":
            jobs.append(
                Job(model, f"cortex-{pick(*SIZES[family])}", options | {"memory_mode": None, "runtime": "none"})
            )
            continue
        if family != "u55" and grower.rng.random() < 0.2:
            options |= {"memory_mode": "Dedicated_Sram", "max_sram": 16 * 1024}
        jobs.append(Job(model, f"ethos-{family}-{pick(*SIZES[family])}", options))
    return jobs


def judge(job: Job, exported: torch.export.ExportedProgram | None = None) -> Verdict:
    """Compiles the model, and runs it on inputs that calibration did not see."""
    torch.manual_seed(0)
    model, is_nhwc = job.model, job.options.get("channels_last_io")
    calibration, unseen = ([model.draw() for _ in range(n)] for n in (_CALIBRATION_SAMPLES, _UNSEEN_SAMPLES))
    try:
        with warnings.catch_warnings(action="ignore"):
            source = exported or torch.export.export(model, calibration[0])
            compiled = tosac.compile(source, None, job.target, calibration, accept_loss=True, **job.options)
    except tosac.TosacError as error:
        return Verdict(f"compile: {error}")
    report = compiled.report
    moved = (
        f"{op.operator} is on the CPU: {op.reason}" for op in report.operators if op.reason.startswith(_REJECTIONS)
    )
    repairs, results = (*report.repairs, *moved), []
    for sample in unseen:
        inputs = [as_stored(x, port, is_nhwc) for x, port in zip(sample, report.inputs, strict=True)]
        try:
            from_graphs, from_payloads = compiled.run(*inputs), compiled.simulate(*inputs)
        except tosac.TosacError as error:
            return Verdict(f"payload: {error}", repairs)
        for number, (a, b) in enumerate(zip(from_graphs, from_payloads, strict=True)):
            if a.numpy().tobytes() != b.numpy().tobytes():
                return Verdict(f"payload: output {number} differs from the graph's", repairs)
        results.append([_loaded(y, port, is_nhwc) for y, port in zip(from_graphs, report.outputs, strict=True)])
    return Verdict(_inaccuracy(job, calibration, unseen, results), repairs)


def shrunk(job: Job, fails: Callable[[Job], bool]) -> Job:
    """A smaller job that still fails, and that no single cut makes smaller."""
    while smaller := next(filter(fails, _cuts(job)), None):
        job = smaller
    return job


def _cuts(job: Job) -> Iterator[Job]:
    model = job.model
    with torch.no_grad():
        known = model.evaluate(model.draw(), lambda _, value: value)
    steps = [number for number, value in model.values.items() if isinstance(value, Step)]
    for number in steps:
        if (number,) != model.outputs:
            yield replace(job, model=Model(model.values, [number]))
    for number in model.outputs[1:] and model.outputs:
        yield replace(job, model=Model(model.values, [other for other in model.outputs if other != number]))
    for number in reversed(steps):
        if number not in model.outputs:
            fresh = Input(tuple(known[number].shape), known[number].dtype, high=1 + int(known[number].max()))
            yield replace(job, model=Model(model.values | {number: fresh}, model.outputs))
    for name in job.options:
        yield replace(job, options={key: value for key, value in job.options.items() if key != name})


def _loaded(y, port, is_nhwc):
    y = y.permute(0, 3, 1, 2) if is_nhwc and y.dim() == 4 else y
    return y if port.scale is None else (y.float() - port.zero_point) * port.scale


def _inaccuracy(job, calibration, unseen, results) -> str:
    """How ill-conditioned a random model is varies widely, so the yardstick is the same model with added noise.

    Each value is also held to the range that calibration saw, as no quantized program can do better.
    """
    model, steps = job.model, 16 if job.options.get("weight_bits") == 4 else 256
    with torch.no_grad():
        seen = [model.evaluate(sample, lambda _, value: value) for sample in calibration]
        spans = {n: torch.stack([values[n] for values in seen]).float().aminmax() for n in model.values}

        def noisy(number, value):
            if not value.is_floating_point():
                return value
            low, high = spans[number]
            return (
                value.clamp(low, high) + (torch.rand_like(value) - 0.5) * (high.clamp(min=0) - low.clamp(max=0)) / steps
            )

        exact = [model(*sample) for sample in unseen]
        rough = [
            [[values[n] for n in model.outputs] for values in (model.evaluate(s, noisy) for s in unseen)]
            for _ in range(4)
        ]
    for number in range(len(model.outputs)):
        want, got, *others = (torch.stack([run[number] for run in runs]) for runs in (exact, results, *rough))
        if want.is_floating_point():
            score, least = sqnr_db(want, got), min(sqnr_db(want, other) for other in others) - _MARGIN_DB
            if score < min(least, _ENOUGH_DB):
                return f"graph: output {number} has {score:.1f} dB, where noise alone leaves {least + _MARGIN_DB:.1f}"
        else:
            wrong, *usual = (int((want != each).sum()) for each in (got, *others))
            if wrong > 4 * max(usual) + _MARGIN_SHARE * want.numel() * any(usual) + 1 * _has_floats(model):
                return f"graph: output {number} has {wrong} of {want.numel()} values wrong"
    return ""


def _has_floats(model: Model) -> bool:
    return any(value.dtype.is_floating_point for value in model.inputs.values())


class _Grower:
    def __init__(self, rng: random.Random) -> None:
        self.rng, self.values, self.examples = rng, dict[int, Input | Step](), dict[int, torch.Tensor]()

    def grow(self, length: int) -> Model:
        extents = (1, 2, 3, 4, 5, 8, 8, 9, 12, 16, 16, 17, 24, 32)
        shape = [self.pick(1, 1, 1, 2), *(self.pick(*extents) for _ in range(self.pick(1, 2, 2, 3, 3, 3)))]
        shape[0] = shape[0] if len(shape) > 2 else self.pick(*extents)
        self.fresh(shape, self.pick(*[torch.float32] * 30, torch.int8, torch.int32))
        while sum(isinstance(value, Step) for value in self.values.values()) < length:
            self._try_step()
        read = {n for value in self.values.values() if isinstance(value, Step) for n in value.operands}
        steps = [n for n, value in self.values.items() if isinstance(value, Step)]
        return Model(self.values, [n for n in steps if n not in read or self.rng.random() < 0.05])

    def pick(self, *options):
        return self.rng.choice(options)

    def fresh(self, shape: Sequence[int], dtype: torch.dtype = torch.float32, high: int = 100) -> torch.Tensor:
        value = Input(tuple(shape), dtype, high)
        return self._keep(value, value.draw())

    def partner(self, x: torch.Tensor, broadcast: bool = True) -> torch.Tensor:
        """An earlier value that goes with `x`, as in a residual connection, or else a new input."""
        shape = [1 if broadcast and self.rng.random() < 0.15 else extent for extent in x.shape]
        alike = [y for y in self.examples.values() if (y.shape, y.dtype) == (x.shape, x.dtype) and y is not x]
        return self.pick(*alike) if alike and self.rng.random() < 0.7 else self.fresh(shape, x.dtype)

    def _keep(self, value: Input | Step, example: torch.Tensor) -> torch.Tensor:
        number = len(self.values)
        self.values[number], self.examples[number] = value, example
        return example

    def _try_step(self) -> None:
        count = len(self.values)
        x = self.examples[count - 1 if self.rng.random() < 0.75 else self.rng.randrange(count)]
        kind = "float" if x.is_floating_point() else "bool" if x.dtype == torch.bool else "int"
        choices = {layer: weight for layer, (weight, takes) in LAYERS.items() if takes in (kind, "any")}
        try:
            with torch.no_grad(), warnings.catch_warnings(action="error"):
                layer, operands = self.rng.choices(list(choices), list(choices.values()))[0](self, x)
                y = layer.eval()(*operands).clone()
            if not (0 < y.numel() <= _MOST_ELEMENTS and 0 < y.dim() <= 5 and math.isfinite(y.sum())):
                raise ValueError("unsuitable")
        except (IndexError, NotImplementedError, RuntimeError, UserWarning, ValueError):
            for number in range(count, len(self.values)):
                del self.values[number], self.examples[number]
            return
        numbers = {id(example): number for number, example in self.examples.items()}
        self._keep(Step(layer, tuple(numbers[id(operand)] for operand in operands)), y)
