"""A method for the prefill and one for a decode step, each of fixed sizes, with one cache."""

import llama
import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.decoder = llama.decoder()

    def prefill(self, input_ids, cache_position):
        return self.decoder(input_ids=input_ids, cache_position=cache_position)[:, -1:]

    def decode(self, input_ids, cache_position):
        return self.decoder(input_ids=input_ids, cache_position=cache_position)


def get_methods():
    return ["prefill", "decode"]


def get_calls():
    logits = yield "prefill", llama.prompt()
    for step in range(llama.STEPS):
        logits = yield "decode", llama.next_token(logits, step)
