"""Removes the PAD or SLICE before a convolution or a pool, each of which would store a whole tensor."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tosa_opt.editor import Editor
from tosa_opt.queries import ACTIVATIONS, constant, maker_of, source_of
from tosa_opt.windows import PADDED, SIDES, Slide, dilation_of, integers_of, is_split, margins, overlap, unsliced
from tosa_spec import Device, DType, Graph, Op, Operator, Value


def fold_padding(graph: Graph, device: Device) -> None:
    """Folds pads and slices into the windows after them, in place and with the same bits. It skips nested graphs."""
    if not any(o.op in PADDED and maker_of(o.inputs[0]) in (Op.PAD, Op.SLICE) for o in graph.operators):
        return
    editor = Editor(graph)
    for edit in _absorb_pad, _leave_out_unread_edges:
        for window in editor.each(*PADDED):
            edit(editor, window, device)
            editor.finish()


@dataclass(frozen=True)
class _PaddedImage:
    """A PAD of an NHWC image, after which each `merged` neighbouring pixels become the channels of one."""

    source: Value
    shape: tuple[int, ...]
    before: list[int]
    merged: int


def _padded_image(value: Value, fill: int) -> _PaddedImage | None:
    pad = source_of(value).producer
    if pad is None or pad.op is not Op.PAD or constant(pad, 2) != fill:
        return None
    amounts, padded, (batch, height, width, depth) = integers_of(pad.inputs[1]), pad.outputs[0].shape, value.shape
    theirs = [axis for axis, size in enumerate(padded) if size > 1]
    for channels in depth, padded[-1], 1:
        shape, before = [batch, height, width * depth // channels, channels], [0] * 4
        ours = [axis for axis, size in enumerate(shape) if size > 1]
        if depth % channels == 0 and [shape[axis] for axis in ours] == [padded[axis] for axis in theirs]:
            for axis, original in zip(ours, theirs, strict=True):
                shape[axis], before[axis] = pad.inputs[0].shape[original], amounts[2 * original]
            is_spatial, merged = (shape[0], shape[3]) == (batch, channels), depth // channels
            if is_spatial and shape[2] % merged == 0:
                return _PaddedImage(pad.inputs[0], (batch, shape[1], shape[2] // merged, depth), before, merged)
    return None


def _absorb_pad(editor: Editor, window: Operator, device: Device) -> None:
    """A PAD whose fill is what the window pads with becomes the window's own padding."""
    padded, box = unsliced(window.inputs[0])
    is_beyond = max(window.integers("stride")) > device.max_stride
    if is_beyond or padded.dtype not in (DType.INT8, DType.INT16):
        return
    image = _padded_image(padded, padded.dtype.bounds[0] if window.op is Op.MAX_POOL2D else constant(window, 3))
    if image is None:
        return
    slides = [Slide.of(window, axis) for axis in SIDES]
    covered = [
        range(box[axis].start - slide.before, box[axis].stop + slide.after)
        for axis, slide in zip(SIDES, slides, strict=True)
    ]
    weights, shifts = None, [image.before[1], image.before[2] // image.merged]
    if lead := -image.before[2] % image.merged:
        # The merged pixels now start elsewhere. Only zero taps read beyond the old window, so a slice hides nothing.
        is_cut = len(box[2]) < padded.shape[2] and (slides[1].before or slides[1].after)
        if window.op is not Op.CONV2D or is_cut or len(box[3]) < padded.shape[3] or dilation_of(window)[1] > 1:
            return
        if (weights := _shifted_taps(editor, window, image.merged, lead)) is None:
            return
        shifts[1], box[2] = shifts[1] + 1, covered[1]

    padding: list[int] = []
    for axis, outer, shift, slide in zip(SIDES, covered, shifts, slides, strict=True):
        box[axis] = overlap(range(box[axis].start - shift, box[axis].stop - shift), range(image.shape[axis]))
        padding += margins(box[axis], range(outer.start - shift, outer.stop - shift))
        if not box[axis] or max(padding[-2:]) > min(slide.span - 1, device.max_padding):
            return
    editor.edit_input(window, 0, lambda _: _sliced(editor, _reshaped(editor, image.source, image.shape), box))
    if weights is not None:
        editor.edit_input(window, 1, lambda _: weights)
    window.attrs["pad"] = tuple(padding)


def _shifted_taps(editor: Editor, convolution: Operator, merged: int, lead: int) -> Value | None:
    """The weights over merged pixels, with `lead` zero taps in front, if as many at the end were zero."""
    weights = convolution.inputs[1]
    if weights.data is None or constant(convolution, 4):
        return None
    outputs, height, width, depth = weights.shape
    taps = np.pad(
        weights.data.reshape(outputs, height, width * merged, -1), [(0, 0), (0, 0), (lead, merged - lead), (0, 0)]
    )
    taps = taps.reshape(outputs, height, width + 1, depth)
    return None if taps[:, :, -1].any() else editor.const(taps[:, :, :-1], weights.dtype)


def _leave_out_unread_edges(editor: Editor, window: Operator, device: Device) -> None:
    """The windows before a slice of the last rows and columns compute only what it keeps.

    The slice is left before the first of them, where a cascade starts anyway, or padding takes it up.
    """
    value, box = unsliced(window.inputs[0])
    reader = window.inputs[0].producer
    if value is window.inputs[0] or reader is None or any(part.start for part in box):
        return
    if (len(box[0]), len(box[3])) != (value.shape[0], value.shape[3]) or not _is_only_for(editor, window, value):
        return
    chain = _window_behind(editor, value, device)
    if not chain:
        return
    editor.edit_input(window, 0, lambda _: value)
    editor.finish()
    earlier, padding = chain[-1], list[int]()
    for operator in chain:
        operator.outputs[0].shape = tuple(map(len, box))
    read = [range(size) for size in earlier.inputs[0].shape]
    for axis in SIDES:
        covered = Slide.of(earlier, axis).covered(box[axis])
        read[axis] = overlap(covered, read[axis])
        padding += margins(read[axis], covered)
    earlier.attrs["pad"] = tuple(padding)
    editor.edit_input(earlier, 0, lambda x: _sliced(editor, x, read))
    editor.finish()
    _leave_out_unread_edges(editor, earlier, device)


def _is_only_for(editor: Editor, window: Operator, value: Value) -> bool:
    """Whether slices lead from the value to the window, and nothing branches off."""
    while len(readers := editor.readers(value)) == 1 and not editor.is_output(value):
        if readers[0] is window:
            return True
        value = readers[0].outputs[0]
    return False


def _window_behind(editor: Editor, value: Value, device: Device) -> list[Operator]:
    """From the value's producer back through what is fused to a window, if each has no other reader."""
    chain: list[Operator] = []
    while (producer := value.producer) is not None and len(editor.readers(value)) == 1 and not editor.is_output(value):
        chain.append(producer)
        if producer.op in PADDED:
            reads_input = all((slide := Slide.of(producer, axis)).before < slide.span for axis in SIDES)
            return chain if reads_input and not is_split(producer, device.max_stride, device.max_dilation) else []
        if producer.op not in (Op.RESCALE, *ACTIVATIONS):
            break
        value = producer.inputs[0]
    return []


def _reshaped(editor: Editor, x: Value, shape: Sequence[int]) -> Value:
    return x if x.shape == tuple(shape) else editor.add(Op.RESHAPE, x, editor.graph.shape(shape))


def _sliced(editor: Editor, x: Value, box: Sequence[range]) -> Value:
    if tuple(map(len, box)) == x.shape:
        return x
    source, outer = unsliced(x)
    starts = [whole.start + part.start for whole, part in zip(outer, box, strict=True)]
    return editor.add(Op.SLICE, source, editor.graph.shape(starts), editor.graph.shape(map(len, box)))
