"""MiniLM, a BERT encoder, embeds batches of any size and length."""

from torch.export import Dim
from transformers import AutoModel, AutoTokenizer

NAME = "sentence-transformers/all-MiniLM-L6-v2"
REVISION = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
SENTENCES = ["The compiler fused three loops into one.", "It was fast."]


def get_model():
    return AutoModel.from_pretrained(NAME, revision=REVISION)


def get_inputs():
    tokenizer = AutoTokenizer.from_pretrained(NAME, revision=REVISION)
    return dict(tokenizer(SENTENCES, padding=True, return_tensors="pt"))


def get_dynamic_shapes():
    sizes = {0: Dim("batch", max=16), 1: Dim("length", max=128)}
    return dict.fromkeys(["input_ids", "token_type_ids", "attention_mask"], sizes)
