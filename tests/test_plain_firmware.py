"""Firmware without a runtime, built for this computer: its kernels, its memory plan, and its folder."""

import random
import subprocess
import tarfile

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import tosac
from tosac import TosacError
from tosac.emulation import FirmwareError
from tosac_tests.host_firmware import STRICT, HostFirmware
from tosac_tests.judging import U55, U85, net
from tosac_tests.outside import outside_file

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
    for hard in torch.arange(-600, 601) * (step / 2), x * 1e30, x * 3:
        assert_same(firmware.run([hard]), compiled.run(hard))


def test_an_embedding_is_looked_up_and_its_index_checked(tmp_path):
    model, tokens = nn.Sequential(nn.Embedding(1024, 16), nn.Linear(16, 8)).eval(), torch.randint(1024, (9, 1, 6))
    compiled = tosac.compile(model, (tokens[0],), U55, list(tokens[1:]))
    firmware = built(compiled, tmp_path)
    assert_same(firmware.run([tokens[0]]), compiled.run(tokens[0]))
    for outside in 1024, -1:
        with pytest.raises(FirmwareError, match="index is out of range"):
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
    compiled = tosac.compile(random_model(seed), draw(), target, [draw(), draw()], io=io, overrides={"host": "float"})
    firmware = built(compiled, tmp_path)
    for turn in range(5):
        if turn == 3:
            compiled.reset(), firmware.call("reset")
        inputs = draw() if io == "float" else [torch.randint(-128, 128, (5, 24), dtype=torch.int8) for _ in range(2)]
        assert_same(firmware.run(inputs), compiled.run(*inputs))


@pytest.fixture(scope="module")
def small():
    torch.manual_seed(0)
    images = torch.randn(4, 8, 16, 16)
    model = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.ReLU()).eval()
    return tosac.compile(model, (images[:1],), U55, images, io="int8")


def test_inputs_and_outputs_are_not_held_twice(small, tmp_path):
    assert small.save_firmware(tmp_path / "kws", "none").ram < small.report.memory.scratch + 32
    assert "memmove" not in (tmp_path / "kws" / "kws.c").read_text()


def test_a_state_lies_where_the_npu_reads_it(tmp_path):
    def body(m, x):
        m.hidden.copy_((m.layer(m.hidden) + x).tanh())
        return m.hidden.mean(1)

    x = torch.randn(32, 64)
    compiled = tosac.compile(
        net(body, layer=nn.Linear(64, 64), hidden=torch.zeros(32, 64)), (x,), U85, [x] * 3, io="int8"
    )
    assert built(compiled, tmp_path).manifest.ram < compiled.report.memory.scratch + x.numel()


def test_it_compiles_against_arms_own_header_without_the_self_test(small, tmp_path):
    with tarfile.open(outside_file("ethos-u-core-driver.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    small.save_firmware(tmp_path / "kws", "none")
    command = ["cc", *STRICT, "-DKWS_NO_SELF_TEST", "-Iethos-u-core-driver/include", "-c", "kws/kws.c"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert b"self_test" not in (tmp_path / "kws.o").read_bytes()


@pytest.mark.parametrize(
    ("folder", "name"),
    [("Wake Word-2", "wake_word_2"), ('*/ "$(x)\\', "x"), ("7", "model_7"), ("string", "model_string")],
)
def test_any_names_give_valid_c(folder, name, tmp_path):
    x = torch.randn(2, 3)
    methods = {key: (net(lambda m, x: x * x), (x,)) for key in ('a */ "b" ??/', "A b", "self", "é")}
    firmware = built(tosac.compile(methods, target="portable"), tmp_path, folder.replace("/", ""))
    assert firmware.manifest.name == name
    assert all(torch.equal(firmware.run([x], key)[0], x * x) for key in methods)
    firmware.call("run")


def test_another_cpu_operator_is_refused_by_name(tmp_path):
    compiled = tosac.compile(net(lambda m, x: x.topk(2).values.exp()), (torch.randn(5),), "portable")
    with pytest.raises(TosacError, match=r"cannot run aten::topk\.values; aten::exp\.out"):
        compiled.save_firmware(tmp_path / "kws", "none")
    assert not (tmp_path / "kws").exists()


def test_only_earlier_firmware_is_overwritten(small, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(TosacError, match=r"would overwrite .*README\.md"):
        small.save_firmware(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["README.md"]
    for runtime in "executorch", "NONE":
        small.save_firmware(tmp_path / "kws", runtime)
    assert {path.suffix for path in (tmp_path / "kws").iterdir()} == {".c", ".h", ".txt", ".md", ".json"}


def test_a_target_without_a_cortex_m_is_refused(tmp_path):
    compiled = tosac.compile(nn.ReLU().eval(), (torch.randn(5),), "TOSA-1.0+FP")
    with pytest.raises(TosacError, match="Firmware is for a Cortex-M"):
        compiled.save_firmware(tmp_path)
