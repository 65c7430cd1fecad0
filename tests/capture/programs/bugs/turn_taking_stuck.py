"""An `is` test on whose turn it is has no guard, so two players stop taking turns.
Reported as pytorch/pytorch#196173.
"""

import sys

import torch


class Player:
    pass


class Game:
    def __init__(self):
        self.white = Player()
        self.black = Player()
        self.to_move = self.white


def play(game, score, gain):
    if game.to_move is game.white:
        game.to_move = game.black
        return score + gain
    game.to_move = game.white
    return score - gain


def run(compile):
    game = Game()
    fast = compile(play)
    score = torch.zeros(3)
    for move in range(6):
        score = fast(game, score, torch.arange(3.0) + move)
    return score


if __name__ == "__main__":
    got = run(torch.compile)
    print(got)
    if "--check" in sys.argv:
        torch.testing.assert_close(got, run(lambda f, **_: f), rtol=1e-4, atol=1e-4)
