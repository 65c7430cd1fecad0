"""Whisper-tiny encodes a rising tone and scores the first tokens of its transcript."""

import torch
from transformers import AutoFeatureExtractor, WhisperForConditionalGeneration

NAME = "openai/whisper-tiny"
REVISION = "169d4a4341b33bc18d8881c4b69c2e104e1cc0af"
SAMPLING_RATE = 16_000
# Start of transcript, English, transcribe, no timestamps.
PROMPT = [50258, 50259, 50359, 50363]


def get_model():
    # torch.export cannot return a cache object.
    return WhisperForConditionalGeneration.from_pretrained(NAME, revision=REVISION, use_cache=False)


def get_inputs():
    seconds = torch.arange(2 * SAMPLING_RATE) / SAMPLING_RATE
    sound = 0.3 * torch.sin(2 * torch.pi * (200 + 300 * seconds) * seconds)
    extractor = AutoFeatureExtractor.from_pretrained(NAME, revision=REVISION)
    features = extractor(sound.numpy(), sampling_rate=SAMPLING_RATE, return_tensors="pt")
    return {
        "input_features": features.input_features.contiguous(),
        "decoder_input_ids": torch.tensor([PROMPT]),
    }
