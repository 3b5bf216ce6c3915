"""Firmware without a runtime, built for this computer: its kernels, its memory plan, and its self-test."""

import pickle
import random
import re
import subprocess
import tarfile

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import tosac
from exir_firmware import SelfTest, StatusError
from tosac import TosacError
from tosac_tests.host_firmware import STRICT, HostFirmware
from tosac_tests.judging import U55, U85, net
from tosac_tests.operator_samples import SAMPLES
from tosac_tests.outside import outside_file
from tosac_tests.packs import Pack
from tosac_tests.plain_samples import plain_misses
from vm_builder import planned_tensors

pytestmark = pytest.mark.filterwarnings("ignore::tosac.AccuracyWarning")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def built(compiled, tmp_path, name="model"):
    compiled.save_firmware(tmp_path / name, "none")
    firmware = HostFirmware(tmp_path / name)
    firmware.call("self_test")
    return firmware


def assert_same(got, wanted):
    wanted = tree_leaves(wanted)
    assert len(got) == len(wanted)
    for a, b in zip(got, wanted, strict=True):
        assert a.dtype == b.dtype and torch.equal(a, b)


def moves(m, x, y, i):
    scattered = x.slice_scatter(y[:, :2, None].expand(3, 2, 5), 1, 1, 4, 2)
    return x.permute(2, 0, 1), x[1:, ::2, -3:], torch.cat([y, x[:, :, 0], y], 1), scattered, x.index_select(1, i)


def arithmetic(m, x, y, i):
    big = (i + 2**31 - 9).int()
    return x * y[:, :, None], x - x[:1], big + big, (i - 7) % 3, torch.where(x > x[:, :1], x, y[:, :1, None])


def casts(m, x, y, i):
    return (
        (x * x).int(),
        i.float(),
        i.bool(),
        i.to(torch.int8),
        (y >= y[:1]).float(),
        (x > y[:, :, None] * y[:, :, None]).any(1),
    )


def writes(m, x, y, i):
    return x.index_copy(1, i, x[:, :2] * x[:, 2:]), m.table.index_select(0, i)


def branches(m, x, y, i):
    def step(n, total):
        return n + 1, total * y

    flipped = torch.cond(i[0] > i[1], lambda a: a * a, lambda a: a - a[:1], (x,))
    return flipped.reshape(12, 5), torch.while_loop(lambda n, _: n < i[0], step, (torch.tensor(0), y))[1]


@pytest.mark.parametrize("body", [moves, arithmetic, casts, writes, branches])
def test_kernels_give_pytorchs_bits(body, tmp_path):
    def draw():
        return torch.randn(3, 4, 5) * 3, torch.randn(3, 4), torch.randperm(4)[:2]

    model = net(body, table=torch.randn(4, 6))
    firmware = built(tosac.compile(model, draw(), "portable"), tmp_path)
    for inputs in (draw() for _ in range(6)):
        assert_same(firmware.run(inputs), model(*inputs))


def test_quantizing_rounds_ties_and_clamps_as_the_stock_kernel(tmp_path):
    x = torch.linspace(-1, 1, 1201)
    compiled = tosac.compile(net(lambda m, x: x.relu() - x), (x,), U55, [x], io={"output0": "int8"})
    (step,) = (v.val.double_val for v in compiled._program.method().values if hasattr(v.val, "double_val"))
    firmware = built(compiled, tmp_path)
    for hard in torch.arange(-600, 601) * (step / 2), x * 1e30, x * 3, x / 0:
        assert_same(firmware.run([hard]), compiled.run(hard))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_float_that_no_integer_holds_saturates_and_a_nan_gives_zero(dtype, tmp_path):
    x = torch.tensor([torch.nan, torch.inf, -torch.inf, 2.0**31, -(2.0**31), 2.0**63, -1e30, 300.7, -1.9], dtype=dtype)
    model = net(lambda m, x: [x.to(to) for to in (torch.int32, torch.int64, torch.int16, torch.int8, torch.uint8)])
    compiled = tosac.compile(model, (torch.zeros_like(x),), "portable")
    assert_same(got := built(compiled, tmp_path).run([x]), compiled.run(x))
    high, low = 2**31 - 1, -(2**31)
    assert got[0].tolist() == [0, high, low, high, low, high, low, 300, -1]
    assert got[1].tolist() == [0, 2**63 - 1, -(2**63), 2**31, low, 2**63 - 1, -(2**63), 300, -1]
    assert_same([each[-2:] for each in got], model(x[-2:]))


def test_a_division_by_zero_and_a_bad_row_are_errors_as_in_run(tmp_path):
    def body(m, a, b, row):
        m.rows.index_copy_(0, row, a[None])
        return a // b, m.rows + a

    a, b, row = torch.tensor([-7, -(2**62)]), torch.tensor([2, -1]), torch.tensor([1])
    compiled = tosac.compile(net(body, rows=torch.zeros(3, 2, dtype=torch.int64)), (a, b, row), "portable")
    firmware = built(compiled, tmp_path)
    assert_same(firmware.run([a, b, row]), compiled.run(a, b, row))
    for inputs, reason in ((a, b + 1, row), "divided by zero"), ((a, b, -row), "index"), ((a, b, row + 2**32), "index"):
        with pytest.raises(TosacError, match="failed on these inputs"):
            compiled.run(*inputs)
        with pytest.raises(StatusError, match=reason):
            firmware.run(inputs)


def test_an_embedding_is_looked_up_and_its_index_checked(tmp_path):
    model, tokens = nn.Sequential(nn.Embedding(1024, 16), nn.Linear(16, 8)).eval(), torch.randint(1024, (9, 1, 6))
    compiled = tosac.compile(model, (tokens[0],), U55, list(tokens[1:]))
    firmware = built(compiled, tmp_path)
    assert_same(firmware.run([tokens[0]]), compiled.run(tokens[0]))
    for outside in 1024, -1:
        with pytest.raises(StatusError, match="index is out of range"):
            firmware.run([torch.full((1, 6), outside)])


def random_model(seed):
    """Layers and CPU work that read any earlier values, with states and outputs among them."""
    chance = random.Random(seed)
    steps = [(chance.choice(["npu", "npu", "cpu"]), chance.random(), chance.random()) for _ in range(7)]
    kept, returned = ([chance.random() for _ in range(count)] for count in (2, 3))

    def body(m, x, y):
        values = [x, y, m.first.clone(), m.second.clone()]

        def pick(share):
            return values[int(share**0.5 * len(values))]

        for layer, (where, a, b) in zip(m.layers, steps, strict=True):
            values.append((layer(pick(a)) + pick(b)).tanh() if where == "npu" else m.host(pick(a), pick(b)))
        m.first.copy_(pick(kept[0]))
        m.second.copy_(pick(kept[1]))
        return [m.host(values[-1], x), *map(pick, returned)]

    layers, cpu = nn.ModuleList(nn.Linear(24, 24) for _ in steps), net(lambda m, a, b: a * b)
    return net(body, layers=layers, host=cpu, first=torch.zeros(5, 24), second=torch.rand(5, 24))


@pytest.mark.parametrize("seed", range(10))
def test_no_value_is_overwritten_while_it_is_needed(seed, tmp_path):
    def draw():
        return torch.rand(5, 24), torch.rand(5, 24)

    io, target = ("float", "int8")[seed % 2], (U55, U85)[seed // 2 % 2]
    compiled = tosac.compile(
        random_model(seed), draw(), target, [draw(), draw()], io=io, overrides={"host": "float"}, accept_loss=True
    )
    firmware = built(compiled, tmp_path)
    for turn in range(5):
        if turn == 3:
            compiled.reset(), firmware.call("reset")
        inputs = draw() if io == "float" else [torch.randint(-128, 128, (5, 24), dtype=torch.int8) for _ in range(2)]
        assert_same(firmware.run(inputs), wanted := compiled.run(*inputs))
        firmware.write([torch.full_like(x, 77) for x in inputs])
        assert_same(firmware.read(), wanted)


def test_no_methods_inputs_touch_anothers_outputs(tmp_path):
    def passing(m, x, flag):
        return x.reshape(-1), torch.cond(flag, lambda a: a.clone(), lambda a: a * a, (x,)), flag

    inputs = {
        "large": (torch.randn(40),),
        "small": (torch.randn(3),),
        "passing": (torch.randn(2, 3), torch.tensor(True)),
    }
    bodies = {"large": lambda m, x: (x * x)[:2], "small": lambda m, x: (x * x + x).expand(9, 3), "passing": passing}
    compiled = tosac.compile({name: (net(bodies[name]), x) for name, x in inputs.items()}, target="portable")
    firmware = built(compiled, tmp_path)
    for name, x in inputs.items():
        firmware.run(x, name)
        for other, y in inputs.items():
            firmware.write([torch.zeros_like(each) for each in y], other)
        assert_same(firmware.read(name), bodies[name](None, *x))
    plans = list(map(compiled._program.method, inputs))
    read, written = (
        {
            byte
            for plan in plans
            for t in planned_tensors(compiled._program, plan.name)
            if t.kind == kind
            for byte in range(t.offset, t.offset + t.size)
        }
        for kind in ("input", "output")
    )
    assert read and written and read.isdisjoint(written)


@pytest.fixture(scope="module")
def small():
    torch.manual_seed(0)
    images = torch.randn(4, 8, 16, 16)
    model = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.ReLU()).eval()
    return tosac.compile(model, (images[:1],), U55, images, io="int8", overlap_io=True)


def test_inputs_and_outputs_are_not_held_twice(small, tmp_path):
    assert small.save_firmware(tmp_path / "kws", "none").ram < small.report.memory.scratch + 32
    assert "memmove" not in (tmp_path / "kws" / "kws.c").read_text()


def test_a_state_lies_where_the_npu_reads_it(tmp_path):
    def body(m, x):
        m.hidden.copy_((m.layer(m.hidden) + x).tanh())
        return m.hidden.mean(1)

    x = torch.randn(32, 64)
    compiled = tosac.compile(
        net(body, layer=nn.Linear(64, 64), hidden=torch.zeros(32, 64)),
        (x,),
        U85,
        torch.randn(3, 32, 64),
        io="int8",
        overlap_io=True,
    )
    assert built(compiled, tmp_path).manifest.ram < compiled.report.memory.scratch + x.numel()


def test_it_compiles_against_arms_own_header_without_the_self_test(small, tmp_path):
    with tarfile.open(outside_file("ethos-u-core-driver.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    small.save_firmware(tmp_path / "kws", "none")
    command = ["cc", *STRICT, "-DKWS_NO_SELF_TEST", "-Iethos-u-core-driver/include", "-c", "kws/kws.c"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert b"self_test" not in (tmp_path / "kws.o").read_bytes()


def test_a_method_may_have_any_name(tmp_path):
    x = torch.randn(2, 3)
    methods = {key: (net(lambda m, x: x * x), (x,)) for key in ('a */ "b" ??/', "A b", "self", "é")}
    firmware = built(tosac.compile(methods, target="portable"), tmp_path)
    assert all(torch.equal(firmware.run([x], key)[0], x * x) for key in methods)


def test_samples_of_every_family_run_in_one_program(tmp_path):
    pack = Pack(list(SAMPLES)[::21]).eval()
    assert not plain_misses(torch.export.export(pack, pack.inputs), list(SAMPLES)[::21], "portable", tmp_path)


def test_libm_is_linked_only_if_it_is_called(tmp_path):
    for function, calls_it in (torch.erf, True), (torch.neg, False):
        tosac.compile(net(lambda m, x, f=function: f(x)), (torch.randn(5),), "portable").save_firmware(
            tmp_path / "kws", "none"
        )
        assert ("-lm" in (tmp_path / "kws" / "kws.mk").read_text()) == calls_it


def test_another_cpu_operator_is_refused_by_name(tmp_path):
    compiled = tosac.compile(net(lambda m, x: x.topk(2).values.exp()), (torch.randn(5),), "portable")
    with pytest.raises(TosacError, match=r"cannot run aten::topk\.values\. Compile .* a Cortex-M target"):
        compiled.save_firmware(tmp_path / "kws", "none")
    assert not (tmp_path / "kws").exists()


@pytest.mark.parametrize("runtime", ["none", "executorch"])
def test_calibration_samples_are_stored_only_on_request(runtime, tmp_path):
    samples = torch.randn(8, 1, 64)
    compiled = tosac.compile(nn.Linear(64, 64).eval(), (samples[0],), U55, samples)

    def holds_a_sample(data):
        return any(x.numpy().tobytes() in data or compiled.run(x).numpy().tobytes() in data for x in samples)

    for source, options in ("synthetic", {}), ("calibration", {"self_test": "calibration"}):
        manifest = compiled.save_firmware(tmp_path, runtime, **options)
        size, text = re.search(r"samples\[(\d+)\][^{]*{(.*?)}", (tmp_path / manifest.source).read_text(), re.S).groups()
        assert holds_a_sample(bytes.fromhex(re.sub("0x|,", "", text))) == (source == "calibration")
        assert re.search(rf"{int(size):,} bytes of flash .*{source}", (tmp_path / "README.md").read_text())
    assert not holds_a_sample(pickle.dumps(compiled))


def test_the_synthetic_input_fills_the_range_that_the_program_quantizes():
    samples = torch.randn(8, 1, 256) * 1e-4
    compiled = tosac.compile(nn.Linear(256, 256, bias=False).eval(), (samples[0],), U55, samples)
    (call,) = SelfTest.synthetic(compiled._program).calls
    assert len(set(call.outputs[0].flat)) > 64


def test_the_self_test_finds_inputs_that_the_model_takes(tmp_path, monkeypatch):
    def picky(m, x, rows, step):
        (total,) = torch.while_loop(lambda total: total < 9, lambda total: (total + step,), (torch.tensor(0),))
        return x.index_select(0, rows), total

    def needy(m, x, rows):
        return x.index_select(0, rows - 100)

    monkeypatch.setattr("exir_firmware.self_test._STEPS_IN_LOOPS", 1000)
    x, rows = torch.randn(8), torch.zeros(5, dtype=torch.int64)
    built(tosac.compile(net(picky), (x, rows, torch.tensor(2)), "portable"), tmp_path)
    compiled = tosac.compile(net(needy), (x, rows + 100), "portable")
    with pytest.raises(TosacError, match="--self-test calibration"):
        compiled.save_firmware(tmp_path / "needy", "none")
    compiled.save_firmware(tmp_path / "needy", "none", self_test="calibration")
    HostFirmware(tmp_path / "needy").call("self_test")


def test_a_target_without_a_cortex_m_is_refused(tmp_path):
    compiled = tosac.compile(nn.ReLU().eval(), (torch.randn(5),), "TOSA-1.0+FP")
    with pytest.raises(TosacError, match="Firmware is for a Cortex-M"):
        compiled.save_firmware(tmp_path)
