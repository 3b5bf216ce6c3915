import operator
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from arm_passes import (
    ArmOpTargetedPass,
    ArmPass,
    ArmPassError,
    ArmPassManager,
    NodeMetadata,
    TosaSpecialDtype,
    canonicalize,
)
from arm_passes.forms.pipeline import form_passes
from arm_passes.program import COND, add_call, evaluate, meta_tensor, new_module
from tosa_spec import Device, TosaSpecification, get_context_spec

aten = torch.ops.aten
X = torch.tensor([0.5, -1.0, 2.0])


class Nothing(ArmPass):
    _passes_required_after = frozenset()


class SinToTanh(ArmOpTargetedPass):
    _passes_required_after = frozenset()
    target_ops = (aten.sin.default,)

    def call_operator(self, op, args, kwargs, meta):
        return super().call_operator(aten.tanh.default, args, kwargs, meta, updated=True)


def running(function):
    """A pass that calls `function(self, op, args, kwargs, meta)` for each sine."""
    return type("Custom", (Nothing,), {"target_ops": (aten.sin.default,), "call_operator": function})()


def sine(depth=0, **meta):
    """A graph that gives sin(x), inside `depth` nested branches."""
    module = new_module()
    graph = module.graph
    x = graph.placeholder("x")
    x.meta["val"] = meta_tensor((3,), torch.float32)
    if depth:
        module.body = sine(depth - 1)
        branch = graph.call_function(COND, (True, graph.get_attr("body"), graph.get_attr("body"), [x]))
        graph.output([graph.call_function(operator.getitem, (branch, 0))])
    else:
        y = add_call(graph, aten.sin.default, x, like=x)
        y.meta.update(meta)
        graph.output([y])
    return module


def result_node(module):
    return module.graph.output_node().args[0][0]


class Sine(torch.nn.Module):
    def forward(self, x):
        return x.sin()


def test_a_pass_edits_an_exported_graph_in_place():
    module = torch.export.export(Sine(), (X,)).graph_module
    assert SinToTanh()(module) == (module, True)
    assert module(X)[0].equal(X.tanh())


def test_a_pass_that_changes_nothing_says_so():
    module = sine(1)
    nodes = list(module.graph.nodes)
    assert not Nothing()(module).modified
    assert list(module.graph.nodes) == nodes


def test_nested_bodies_are_rewritten():
    module = sine(2)
    assert SinToTanh()(module).modified
    assert evaluate(module, [X])[0].equal(X.tanh())
    assert not SinToTanh().should_run_pass(module)


def test_depth_is_restored_after_an_exception():
    depths = []

    def fail(self, *call):
        depths.append(self.submodule_depth)
        raise KeyError

    failing = running(fail)
    for depth in (2, 0):
        with pytest.raises(KeyError):
            failing(sine(depth))
    assert (depths, failing.submodule_depth) == ([3, 1], 0)


def test_threads_can_share_a_pass():
    barrier = threading.Barrier(2, timeout=60)

    def meet(self, op, args, kwargs, meta):
        barrier.wait()
        return ArmPass.call_operator(self, aten.cos.default, args, kwargs, meta)

    with ThreadPoolExecutor(2) as pool:
        for module, _ in pool.map(running(meet), [sine(), sine(1)]):
            assert evaluate(module, [X])[0].equal(X.cos())


@pytest.mark.parametrize(("tfa", "opted_out"), [(False, False), (False, True), (True, False), (True, True)])
def test_the_opt_out_binds_annotation_passes_only(tfa, opted_out):
    assert SinToTanh(tfa_pass=tfa)(sine(_arm_disallow_tfa=opted_out)).modified == (not (tfa and opted_out))


@pytest.mark.parametrize("trace", [None, "earlier"])
def test_updated_adds_the_calling_frame(trace):
    module = sine(stack_trace=trace)
    old = result_node(module).meta
    *earlier, frame = result_node(SinToTanh()(module).graph_module).meta["stack_trace"].splitlines()
    assert earlier == ([trace] if trace else [])
    assert __file__ in frame and frame.endswith("in call_operator")
    assert old["stack_trace"] == trace


def test_a_pass_can_build_on_the_visited_call():
    def double(self, op, args, kwargs, meta):
        y = ArmPass.call_operator(self, op, args, kwargs, meta)
        return ArmPass.call_operator(self, aten.mul.Tensor, (y, self.call_scalar(2, meta)), {}, meta)

    module = running(double)(sine()).graph_module
    module.graph.lint()
    assert module(X)[0].equal(2 * X.sin())


def test_shape_operators_under_a_four_argument_override():
    def as_shape(self, op, args, kwargs, meta):
        if op is not aten.sin.default:
            return ArmPass.call_operator(self, op, args, kwargs, meta)
        result = self.call_shape_operator(aten.abs.default, args, kwargs, meta)
        assert "tosa_special_dtype" not in meta
        return result

    meta = result_node(running(as_shape)(sine()).graph_module).meta
    assert meta["tosa_special_dtype"] is TosaSpecialDtype.SHAPE
    assert meta["stack_trace"].endswith("in as_shape")
    with pytest.raises(TypeError, match="NodeMetadata"):
        Nothing().call_shape_operator(aten.abs.default, (), {}, {})


def test_a_replacement_must_keep_the_type():
    wrong = running(lambda self, op, args, kwargs, meta: ArmPass.call_operator(self, aten.sum.default, args, {}, meta))
    with pytest.raises(ArmPassError, match=r"Custom replaced .*float32\[3\].*float32\[\]"):
        wrong(sine())


def test_quantized_metadata():
    assert Nothing()._is_quantized_meta(NodeMetadata(input_qparams={0: 1}, output_qparams={0: 1}))
    assert not Nothing()._is_quantized_meta({"input_qparams": {0: 1}, "output_qparams": {}})


class NeedsTwo(ArmPass):
    _passes_required_after = frozenset({SinToTanh, Nothing})


def test_names():
    assert ArmPass.get_required_passes(NeedsTwo()) == ["Nothing", "SinToTanh"]
    assert ArmPass.get_required_passes(sine) == []
    assert [ArmPass.get_name(named) for named in (Nothing(), Nothing, sine)] == ["Nothing", "Nothing", "sine"]
    with pytest.raises(ValueError, match="__name__"):
        ArmPass.get_name(3)
    with pytest.raises(TypeError, match="_passes_required_after"):
        ArmPass()


def test_required_passes_match_by_type_and_must_come_later():
    subclass = running(ArmPass.call_operator)
    namesake = type("Nothing", (ArmPass,), {"_passes_required_after": frozenset()})()
    assert ArmPassManager([NeedsTwo(), SinToTanh(), subclass])(sine()).modified
    for last in ([namesake], [subclass, NeedsTwo()]):
        module = sine()
        with pytest.raises(RuntimeError, match="Nothing must run after NeedsTwo"):
            ArmPassManager([NeedsTwo(), SinToTanh(), *last])(module)
        assert result_node(module).target is aten.sin.default


def test_an_ordered_pass_may_be_missing_but_not_early():
    first = type("First", (Nothing,), {"_passes_ordered_after": frozenset({SinToTanh})})()
    ArmPassManager([first]).validate_constraints_mandatory()
    ArmPassManager([first, SinToTanh()]).validate_constraints_mandatory()
    with pytest.raises(RuntimeError, match="SinToTanh must run after First"):
        ArmPassManager([SinToTanh(), first]).validate_constraints_mandatory()


@pytest.mark.parametrize("moved", ["TransposedConvolutionPass", "UnevenPoolsPass", "ProductToQuotientPass"])
def test_the_forms_refuse_another_order(moved):
    passes = form_passes(Device.for_spec(TosaSpecification.create_from_string("TOSA-1.0+INT+int16")), quantized=True)
    passes.sort(key=lambda pass_: ArmPass.get_name(pass_) == moved)
    with pytest.raises(RuntimeError, match=f"must run after {moved}"):
        ArmPassManager(passes).validate_constraints_mandatory()


def test_users_passes_run_first_inside_the_context():
    spec, seen = TosaSpecification.create_from_string("TOSA-1.0+FP"), {}

    def after_pass(name, seconds, module):
        assert seconds > 0 and get_context_spec() == spec
        seen[name] = result_node(module).target

    exported = torch.export.export(Sine(), (X,))
    canonicalize(exported, spec, quantized=False, passes=[SinToTanh()], after_pass=after_pass)
    assert list(seen.items())[:2] == [("Import", aten.sin.default), ("SinToTanh", aten.tanh.default)]
    assert "ExpandForFloatPass" in seen
    with pytest.raises(ArmPassError, match="must run after"):
        canonicalize(exported, spec, quantized=False, passes=[NeedsTwo()])
