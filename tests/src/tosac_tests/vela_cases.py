"""Small models that meet a fault of Vela's unless the compiler avoids it, each named after that fault."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import nn
from torch.nn import functional as F

import tosac
from tosac_tests.judging import U55, U85, as_stored, net


@dataclass(frozen=True)
class VelaCase:
    """`target` and `options` are those with which it meets the fault. `draw` makes one input of a shape."""

    build: Callable[[], nn.Module]
    shapes: list[tuple[int, ...]]
    target: str
    options: dict[str, object] = field(default_factory=dict)
    draw: Callable[[tuple[int, ...]], torch.Tensor] = torch.randn

    def compile(self, **changes: object) -> tosac.CompiledModel:
        torch.manual_seed(0)
        model, samples = self.build().eval(), [tuple(map(self.draw, self.shapes)) for _ in range(4)]
        options = {"target": self.target, "accept_loss": True} | self.options | changes
        return tosac.compile(model, samples[0], calibration=samples, evaluation=samples[:1], **options)

    def unseen(self, compiled: tosac.CompiledModel) -> list[torch.Tensor]:
        """New inputs, in the types and layouts that the program takes."""
        is_nhwc, ports = bool(self.options.get("channels_last_io")), compiled.report.inputs
        return [as_stored(self.draw(shape), port, is_nhwc) for shape, port in zip(self.shapes, ports, strict=True)]


def _integers(dtype):
    return lambda shape: torch.randint(-100, 100, shape, dtype=dtype)


def _symmetric(shape):
    half = torch.randn(*shape[:2], shape[2] // 2, shape[3])
    return torch.cat((half, -half), 2)


def _encoder():
    return nn.TransformerEncoderLayer(32, 4, 64, 0.0, batch_first=True)


def _causal_encoder():
    mask = nn.Transformer.generate_square_subsequent_mask(16)
    return net(lambda m, x: m.layer(x, src_mask=m.mask, is_causal=True), layer=_encoder(), mask=mask)


def _one_weight_two_biases():
    first, second = nn.Linear(16, 16), nn.Linear(16, 16)
    second.weight, second.bias.data = first.weight, first.bias.data + 0.01
    return net(lambda m, x: (m.first(x), m.second(x)), first=first, second=second)


def _of(body):
    return lambda: net(lambda _, *inputs: body(*inputs))


_WIDE, _NHWC = {"precision": "a16w8"}, {"channels_last_io": True}
_IMAGE, _ROWS = (1, 8, 8, 8), (4, 16)

VELA_CASES = {
    "add_scale_mode": VelaCase(_of(lambda x, y: x + 0.4 * y.relu()), [(1, 16, 32, 32)] * 2, U55, {"io": "int8"}),
    "weight_cache_bias": VelaCase(_one_weight_two_biases, [_ROWS], U85, _WIDE),
    "slice_lost": VelaCase(_causal_encoder, [(1, 16, 32)], U55),
    "chained_tables": VelaCase(_of(lambda a, b: (a.abs() + 0.5) ** b), [(3, 40)] * 2, U85),
    "brick_overrun": VelaCase(lambda: nn.AdaptiveAvgPool2d((3, 4)), [(1, 4, 9, 10)], U85),
    "mul_double_rounding": VelaCase(_encoder, [(1, 16, 32)], U85),
    "shift_rounds": VelaCase(_of(lambda i: (i + i + 1) >> 2), [_ROWS], U55, draw=_integers(torch.int32)),
    "unsigned_after_transpose": VelaCase(
        lambda: nn.Sequential(nn.Conv2d(8, 8, 1), nn.ReLU()), [_IMAGE], U85, {"io": "uint8"}
    ),
    "unsigned_zero_point_128": VelaCase(
        lambda: nn.Conv2d(8, 8, 1, bias=False), [_IMAGE], U55, {"io": "uint8"} | _NHWC, _symmetric
    ),
    "bool_output_reused": VelaCase(_of(lambda x, y: ((mask := x > 0), torch.where(mask, x, y))), [_ROWS] * 2, U85),
    # The fill is the real value that quantizes to 0.
    "pad_erases_zero_point": VelaCase(
        lambda: nn.Sequential(nn.ConstantPad2d(1, 0.534), nn.Conv2d(8, 8, 3)),
        [(1, 8, 12, 12)],
        U55,
        {"io": "int8"} | _NHWC,
        torch.rand,
    ),
    "widening_through_concat": VelaCase(
        _of(lambda x, y: torch.cat((F.max_pool2d(x, 2), F.max_pool2d(y, 2)), 1) > 20.0),
        [(1, 8, 16, 16)] * 2,
        U85,
        _WIDE | _NHWC,
    ),
    "narrowing_cast_saturates": VelaCase(_of(lambda i: i * i), [_ROWS], U55, draw=_integers(torch.int8)),
    "slice_drops_padding": VelaCase(
        lambda: net(lambda m, x: m.conv(x[:, :, 1:]), conv=nn.Conv2d(8, 8, 3, padding=1)), [(2, 8, 9, 8)], U55, _NHWC
    ),
    # Here the SLICE is the compiler's own: it trims the row that the stride leaves over.
    "stride_slice_drops_padding": VelaCase(lambda: nn.Conv2d(8, 8, 3, 2, (0, 1)), [(2, 8, 8, 8)], U85, _NHWC),
    "unsigned_before_reshape": VelaCase(
        _of(lambda x: x.tanh().relu().reshape(1, 2, 12, 8)), [(1, 4, 6, 8)], U55, {"io": "uint8"}
    ),
    "concat_offset_lost": VelaCase(
        _of(lambda x, y, z: torch.maximum(torch.cat((x, y)), z)), [_ROWS, _ROWS, (8, 16)], U55, _WIDE
    ),
    "copied_rescale_forgets_shape": VelaCase(
        _of(lambda x: x / (x.mean(-1, keepdim=True).abs() + 1)), [(2, 33, 32)], U85
    ),
}
