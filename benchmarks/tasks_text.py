"""Tasks on text: language models, a classifier and an embedding model."""

import itertools
import random

import models
import torch
from task import CALIBRATION_SAMPLES, Field, Task, agreement, paragraphs, predictions, sqnr_db
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

WINDOW, SCORED_WINDOWS = 64, 16

# Model-written parts of film reviews. The task needs no labels, only sentences of both kinds and some in between.
SUBJECTS = ["The film", "This sequel", "Her performance", "The script", "The last half hour", "The soundtrack"]
VERDICTS = ["is a quiet triumph", "drags on and on", "is funny and warm", "never finds its feet", "is about average"]
VERDICTS += ["left me cold", "is better than it has any right to be", "is not without charm", "tries very hard"]
ENDINGS = ["", ", but I would see it again", ", and the jokes fall flat", ", although the cast does its best"]
ENDINGS += [", which is more than can be said for the book", ", at least until the plot arrives"]


def _language_model(title, name):
    model = Field(AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, use_cache=False), "logits")
    tokenize, texts = AutoTokenizer.from_pretrained(name), paragraphs()
    random.Random(0).shuffle(texts)
    # Each window has one more token, which is only predicted.
    windows = [
        ids[:, : WINDOW + 1]
        for text in texts
        if (ids := tokenize(text, return_tensors="pt").input_ids).numel() > WINDOW
    ]
    calibration = [(window[:, :-1],) for window in windows[:CALIBRATION_SAMPLES]]
    scored = torch.cat(windows[CALIBRATION_SAMPLES:][:SCORED_WINDOWS])
    inputs = [(window[None, :-1],) for window in scored]
    expected = predictions(model, inputs)

    def score(predict):
        logits = predictions(predict, inputs)
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), scored[:, 1:].flatten())
        # An error may favour the true token by luck, which moves the perplexity. It cannot lower the divergence.
        wanted, given = expected.log_softmax(-1), logits.log_softmax(-1)
        divergence = (wanted.exp() * (wanted - given)).sum(-1).mean()
        return f"{loss.exp():,.1f} ({divergence:.4f}, {agreement(expected, logits):.0%})"

    measures = f"perplexity on {len(scored) * WINDOW:,} tokens (KL divergence from float, same top token)"
    return Task(f"{title}: {measures}", model, calibration, score)


def distilgpt2():
    return _language_model("distilgpt2", "distilbert/distilgpt2")


def smollm2():
    return _language_model("SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M")


def sst2():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = Field(AutoModelForSequenceClassification.from_pretrained(name), "logits")
    reviews = [
        f"{subject} {verdict}{ending}." for subject, verdict, ending in itertools.product(SUBJECTS, VERDICTS, ENDINGS)
    ]
    random.Random(0).shuffle(reviews)
    tokens = AutoTokenizer.from_pretrained(name)(reviews, padding="max_length", max_length=32, return_tensors="pt")
    samples = list(zip(tokens.input_ids.split(1), tokens.attention_mask.split(1), strict=True))
    scored = samples[CALIBRATION_SAMPLES:][:100]
    expected = predictions(model, scored)

    def score(predict):
        return f"{agreement(expected, predictions(predict, scored)):.0%}"

    title = f"DistilBERT SST-2: agreement with float on {len(scored)} reviews"
    return Task(title, model, samples[:CALIBRATION_SAMPLES], score)


def minilm():
    model, inputs = models.build("minilm")
    samples = models.samples("minilm", inputs, CALIBRATION_SAMPLES + 32, seed=1)
    scored = samples[CALIBRATION_SAMPLES:]
    expected = predictions(model, scored)

    def score(predict):
        given = predictions(predict, scored)
        return (
            f"{torch.cosine_similarity(given.mean(1), expected.mean(1)).mean():.4f} ({sqnr_db(expected, given):.1f} dB)"
        )

    title = f"MiniLM: embedding cosine to float on {len(scored)} passages (SQNR)"
    return Task(title, model, samples[:CALIBRATION_SAMPLES], score)
