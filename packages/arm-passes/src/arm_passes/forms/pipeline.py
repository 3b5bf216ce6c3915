"""The order of the form passes."""

from collections.abc import Sequence

from arm_passes.forms.affine import FoldAffineForwardPass, FuseChannelAffinePass
from arm_passes.forms.attention import SplitAttentionPass
from arm_passes.forms.base import FormPass
from arm_passes.forms.centring import CentreWeightsPass
from arm_passes.forms.channel_order import FoldShufflesPass, SplitProductsPass
from arm_passes.forms.dead_channels import DropDeadChannelsPass
from arm_passes.forms.distances import ExtremeBeforeRootPass, PairwiseDistancesPass
from arm_passes.forms.fourier_layers import FourierLayersPass
from arm_passes.forms.integer import ByteEmbeddingsPass, ProductToQuotientPass, UnitVectorsPass
from arm_passes.forms.order import DivisionToProductPass, RankBeforeResizePass, RankLogitsPass, TruncateBeforeCastPass
from arm_passes.forms.pointwise import FusePointwisePass
from arm_passes.forms.resizing import ResizeByPhasesPass, ResizeByProductsPass, SelectByProductsPass
from arm_passes.forms.space_to_depth import FoldSpaceToDepthPass
from arm_passes.forms.unread import SkipUnreadRowsPass
from arm_passes.forms.windows import (
    RunTimeWeightsPass,
    ShorterWindowsPass,
    TiledPoolsPass,
    TransposedConvolutionPass,
    UnevenPoolsPass,
)
from arm_passes.passes.base import ArmPass
from tosa_spec import Device, TosaSpecification


def form_passes(device: Device, quantized: bool, later: Sequence[Device] = ()) -> list[ArmPass]:
    """`later` are the devices that take what this one lacks."""
    passes = _in_order(device.spec, quantized)
    if any(each.has_library for each in (device, *later)):
        passes.insert(0, FourierLayersPass())
    for each in passes:
        if isinstance(each, FormPass):
            each.device, each.devices = device, (device, *later)
    return passes


def _in_order(spec: TosaSpecification, quantized: bool) -> list[ArmPass]:
    is_integer = quantized and not spec.support_float()
    passes = [RunTimeWeightsPass(), TransposedConvolutionPass(), UnevenPoolsPass()]
    passes += [DropDeadChannelsPass(tfa_pass=True)] if quantized else []
    passes += [RankLogitsPass(tfa_pass=True), RankBeforeResizePass(tfa_pass=True)] if quantized else []
    passes += [ResizeByPhasesPass(tfa_pass=True), ResizeByProductsPass()] if is_integer else [ResizeByProductsPass()]
    kinds: list[type[ArmPass]] = [FoldSpaceToDepthPass, ShorterWindowsPass, TiledPoolsPass] if is_integer else []
    kinds += [SelectByProductsPass, CentreWeightsPass, PairwiseDistancesPass, ExtremeBeforeRootPass]
    kinds += [TruncateBeforeCastPass, DivisionToProductPass]
    kinds += [FuseChannelAffinePass, FoldAffineForwardPass] if spec.support_extension("int16") else []
    kinds += [SplitProductsPass, FoldShufflesPass, SkipUnreadRowsPass, SplitAttentionPass, ByteEmbeddingsPass]
    kinds += [ProductToQuotientPass, UnitVectorsPass, FusePointwisePass]
    return [*passes, *(kind(tfa_pass=True) for kind in kinds if quantized)]
