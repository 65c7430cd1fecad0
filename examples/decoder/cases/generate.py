"""One program for the prefill and for each decode step."""

import llama
import torch


def get_model():
    return llama.decoder()


def get_dynamic_shapes():
    length = torch.export.Dim("length", max=llama.CONTEXT - 1)
    return {"input_ids": {1: length}, "cache_position": {0: length}}


def get_calls():
    logits = yield llama.prompt()
    for step in range(llama.STEPS):
        logits = yield llama.next_token(logits, step)
