"""DistilGPT-2 scores the next token at every position of a prompt, under a causal mask."""

from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"


def get_model():
    # torch.export cannot return a cache object.
    return AutoModelForCausalLM.from_pretrained(NAME, use_cache=False)


def get_inputs():
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    return dict(tokenizer("The quick brown fox jumps over the lazy", return_tensors="pt"))
