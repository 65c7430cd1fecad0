"""MiniLM embeds a sentence that is padded, so that its attention mask matters."""

from transformers import AutoModel, AutoTokenizer

NAME = "sentence-transformers/all-MiniLM-L6-v2"
REVISION = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
SENTENCE = "The compiler fused three loops."


def get_model():
    return AutoModel.from_pretrained(NAME, revision=REVISION)


def get_inputs():
    tokenizer = AutoTokenizer.from_pretrained(NAME, revision=REVISION)
    return dict(tokenizer(SENTENCE, padding="max_length", max_length=12, return_tensors="pt"))
