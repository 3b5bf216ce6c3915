import exir_schema as ex


def test_disassembly(program):
    assert ex.disassemble(program.method()) == [
        "%0: float32[4] at arena 1 + 0",
        "%1: float32[4] constant",
        "%2: float32[4] initialized at arena 1 + 16",
        "%3: float32[4] at arena 1 + 4294967328",
        "%4: float32[4]",
        "0: %3 = aten::add.out(%0, %1, 1, %3)",
        "1: unless False goto 3",
        "2: delegate 0 Npu(%3, %2)",
        "3: %4 = move %3",
        "4: free %0",
        "return %4",
    ]


def test_literals_are_shown_in_place_and_bad_indices_are_marked(program):
    program.method().outputs = list(range(7, 16))
    expected = "return -0.5, 'größe', None, [1, 1], [0.25], [True, False], [%0, %1], [None, %2], %15?"
    assert ex.disassemble(program.method())[-1] == expected


def test_every_byte_is_accounted_for(program):
    data = ex.serialize_program(program)
    summary = ex.summarize_program(data)
    spending = dict(summary.spending)
    assert spending.pop("tables") == int.from_bytes(data[16:24], "little")
    assert 0 < spending.pop("padding") < 4 * 128
    assert spending == {"constants": 16, "initial state": 16, "delegate payloads": 7, "named blobs": 16}
    assert summary.named_blobs == {"table": 16}


def test_methods(program):
    forward, answer = ex.summarize_program(ex.serialize_program(program)).methods
    assert forward.inputs == [ex.ValueSummary(0, "float32", [4], [0], planned=True)]
    assert (forward.arenas, forward.operators) == ([2**32 + 48], {"aten::add.out": 1})
    assert forward.delegates == [ex.DelegateSummary("Npu", {"level": b"\x00\xff"}, memoryview(b"payload"))]
    assert answer.outputs == [ex.ValueSummary(0, "Int")]
