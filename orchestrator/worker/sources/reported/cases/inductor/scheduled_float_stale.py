"""pytorch/pytorch#197889. A float that changes from call to call is both a factor and an option.
Each call should use its own delta; from the third on, torch 2.13.0 keeps the second call's. Needs
torch's graph caches on, as they are by default."""

import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.regressor = torch.nn.Linear(3, 2)

    def forward(self, features, targets, warmth):
        guesses = self.regressor(features.tanh()) * warmth
        loss = torch.nn.functional.huber_loss(guesses, targets, delta=warmth + 0.25)
        return {"loss": loss, "spread": guesses.std()}


def get_calls():
    for warmth in (0.2, 0.4, 0.9, 1.7):
        yield [torch.randn(5, 3), torch.randn(5, 2) * 4, warmth]
