import re
import runpy
from pathlib import Path

import torch

import exir_schema
from tosac_tests.judging import sqnr_db

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(name, arguments, tmp_path, monkeypatch, capsys, delegates=1):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [name, *arguments])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert len(exir_schema.read_program(f"{name}.pte").method().delegates) == delegates
    return capsys.readouterr().out


def test_keyword_spotting(tmp_path, monkeypatch, capsys):
    out = run_example("keyword_spotting", [], tmp_path, monkeypatch, capsys)
    in_float, in_int8 = map(int, re.findall(r"(?:float|int8): (\d+)%", out))
    assert in_float > 80
    assert abs(in_float - in_int8) <= 3


def test_resnet18(tmp_path, monkeypatch, capsys):
    out = run_example("resnet18", ["--crops", "4"], tmp_path, monkeypatch, capsys)
    assert re.search(r"agree on the top class for [34] of 4", out)


def test_streaming_audio(tmp_path, monkeypatch, capsys):
    out = run_example("streaming_audio", [], tmp_path, monkeypatch, capsys)
    in_float, in_int8 = map(int, re.findall(r"(?:float|int8): (\d+)%", out))
    assert in_float > 75
    assert abs(in_float - in_int8) <= 2


def test_smollm2_on_a_tiny_model_of_its_architecture():
    from transformers import LlamaConfig, LlamaForCausalLM

    example = runpy.run_path(str(EXAMPLES / "smollm2.py"))
    torch.manual_seed(0)
    sizes = {"vocab_size": 64, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
    config = LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2, tie_word_embeddings=True)
    model = LlamaForCausalLM(config).eval()
    for weight in model.model.layers.parameters():
        weight.data *= 4 if weight.dim() == 2 else 1  # so that the layers, and with them the cache, matter
    unseen, *texts = torch.randint(64, (5, 44))
    compiled = example["compile_model"](model, texts)
    calls = list(example["calls_for"](unseen))
    scores = torch.cat([compiled.methods[name](**inputs) for name, inputs in calls], 1)
    assert sqnr_db(model(unseen[None]).logits.detach()[:, 32:], scores[:, 32:]) > 20
    assert torch.equal(torch.cat([compiled.methods[name].simulate(**inputs) for name, inputs in calls], 1), scores)
    assert example["generate"](compiled, unseen[:32], 2)[0] == scores[0, 31].argmax()
    # One row of 32 keys and one of values, and not the whole cache.
    written = {kernel.name: kernel.elements for kernel in compiled.report.methods[1].cpu.kernels}
    assert written["aten::index_put_"] == 64


def test_whisper_on_a_tiny_model_of_its_architecture():
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    example = runpy.run_path(str(EXAMPLES / "whisper.py"))
    torch.manual_seed(0)
    each = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    sizes = {f"{half}_{key}": size for half in ("encoder", "decoder") for key, size in each.items()}
    tokens = {"vocab_size": 32, "pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 31, "decoder_start_token_id": 1}
    config = WhisperConfig(**sizes, **tokens, d_model=32, num_mel_bins=8, max_source_positions=64, init_std=0.15)
    whisper = WhisperForConditionalGeneration(config).eval()
    unseen, *clips = torch.randn(4, 1, 8, 128)
    compiled = example["compile_model"](example["Transcriber"](whisper).eval(), clips, list(range(30)), 31)
    text = torch.randint(30, (1, 8))
    for call in compiled.methods, {name: method.simulate for name, method in compiled.methods.items()}:
        call["encode"](unseen)
        scores = torch.stack([call["decode"](text[:, [i]], torch.tensor([i])) for i in range(8)])
        assert sqnr_db(whisper(unseen, decoder_input_ids=text).logits[0].detach(), scores) > 22
    assert {state.dtype for state in compiled.report.states} <= {"int8", "int16"}


def test_detector(tmp_path, monkeypatch, capsys):
    out = run_example("detector", ["--steps", "80"], tmp_path, monkeypatch, capsys, delegates=2)
    (in_float, _), (in_int8, boxes) = (map(int, pair) for pair in re.findall(r"found (\d+) of 50 \D+(\d+)", out))
    assert in_float >= 45 and abs(in_float - in_int8) <= 2 and boxes <= 55
