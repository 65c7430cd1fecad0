"""DistilGPT-2 scores the next token at every position of a prompt, under a causal mask."""

from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"
REVISION = "2290a62682d06624634c1f46a6ad5be0f47f38aa"


def get_model():
    # torch.export cannot return a cache object.
    return AutoModelForCausalLM.from_pretrained(NAME, revision=REVISION, use_cache=False)


def get_inputs():
    tokenizer = AutoTokenizer.from_pretrained(NAME, revision=REVISION)
    return dict(tokenizer("The quick brown fox jumps over the lazy", return_tensors="pt"))
