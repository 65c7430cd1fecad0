"""A very small language model, with the interface of a large one."""

from storyteller.model import Storyteller

__all__ = ["Storyteller"]
