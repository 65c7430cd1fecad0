"""transformers' own Llama, in transformers' own wrapper that keeps the KV cache in buffers."""

import torch
from transformers import GenerationConfig, LlamaConfig, LlamaForCausalLM
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

VOCABULARY, CONTEXT, PROMPT, STEPS = 128, 16, 5, 3


def decoder():
    # For real weights: LlamaForCausalLM.from_pretrained(NAME).
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.2,
    )
    model = LlamaForCausalLM(config)
    model.generation_config = GenerationConfig(use_cache=True, cache_implementation="static")
    return TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=CONTEXT)


def prompt():
    tokens = torch.randint(VOCABULARY, (1, PROMPT))
    return {"input_ids": tokens, "cache_position": torch.arange(PROMPT)}


def next_token(logits, step):
    return {"input_ids": logits[:, -1:].argmax(-1), "cache_position": torch.tensor([PROMPT + step])}
