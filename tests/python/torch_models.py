"""Modules as their owners would write them, for the tests and for tools/bench/small_models.py."""

import torch
import transformers
from torch import nn
from transformers.cache_utils import DynamicCache, EncoderDecoderCache, StaticCache

NAMES = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "gpt2": "openai-community/gpt2",
    "whisper": "openai/whisper-tiny",
}
# Where those differ from the defaults of transformers' configs.
FULL_SIZES = {
    "minilm": {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536},
    "gpt2": {},
    "whisper": {},
}


class Policy(nn.Module):
    def __init__(self, width=512):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Linear(48 + 3 + 12, width), nn.ELU()),
            *(nn.Linear(width, width), nn.ELU()),
            *(nn.Linear(width, width), nn.ELU()),
            nn.Linear(width, 12),
        )

    def forward(self, state, command, last_action):
        return torch.tanh(self.layers(torch.cat([state, command, last_action], -1)))


class Encoder(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask):
        return self.model(input_ids=ids, attention_mask=mask).last_hidden_state


class DecodeStep(nn.Module):
    """One token through a model. Its static cache is this module's buffers."""

    def __init__(self, model, context, heads, audio=None):
        super().__init__()
        self.model, self.audio = model, audio
        config = model.config
        layers = config.num_hidden_layers if audio is None else config.decoder_layers
        self.own = StaticCache(transformers.GPT2Config(n_layer=layers), max_cache_len=context)
        self.own.early_initialization(
            1, heads, config.hidden_size // heads, model.dtype, model.device
        )
        self.cache = self.own
        if audio is not None:  # One step fills in the keys and values of the audio.
            self.cache = EncoderDecoderCache(self.own, DynamicCache())
            with torch.no_grad():
                self(torch.zeros(1, 1, dtype=torch.long, device=model.device))
            self.own.reset()
        for i, layer in enumerate(self.own.layers):
            for name in ("keys", "values", "cumulative_length"):
                self.register_buffer(f"{name}_{i}", getattr(layer, name))

    def forward(self, token):
        for i, layer in enumerate(self.own.layers):
            for name in ("keys", "values", "cumulative_length"):
                setattr(layer, name, getattr(self, f"{name}_{i}", getattr(layer, name)))
        if self.audio is None:
            return self.model(token, cache=self.cache).logits
        hidden = self.model.model.decoder(token, encoder_hidden_states=self.audio, cache=self.cache)
        return self.model.proj_out(hidden.last_hidden_state)


def build(name, dtype=torch.float32, device="cpu", size="tiny", context=448):
    """A module, and its inputs for three calls. A "tiny" or "full" model has random weights, and a
    "real" one is downloaded."""
    torch.manual_seed(0)

    def load(kind, **tiny):
        if size == "real":
            model = kind.from_pretrained(NAMES[name])
        else:
            model = kind(kind.config_class(**(tiny if size == "tiny" else FULL_SIZES[name])))
        return model.to(device, dtype).eval()

    def floats(*shapes):
        return [tuple(torch.randn(shape).to(device, dtype) for shape in shapes) for _ in range(3)]

    def tokens(count):
        return torch.randint(1, 90, (3, 1, count), device=device)

    if name == "policy":
        return Policy().to(device, dtype), floats((1, 48), (1, 3), (1, 12))
    if name == "lstm":
        calls = floats((2, 19), (2, 64), (2, 64))
        return nn.LSTMCell(19, 64).to(device, dtype), [(x, (h, c)) for x, h, c in calls]
    if name == "layer":
        layer = nn.TransformerEncoderLayer(64, 4, 111, batch_first=True)
        return layer.to(device, dtype).eval(), floats((2, 7, 64))
    if name == "minilm":
        tiny = {"hidden_size": 64, "num_attention_heads": 2, "intermediate_size": 96}
        model = load(transformers.BertModel, vocab_size=99, num_hidden_layers=2, **tiny)
        masks = [(torch.arange(32, device=device) < n).long()[None] for n in (32, 19, 1)]
        return Encoder(model), list(zip(tokens(32), masks, strict=True))
    calls = [(token,) for token in tokens(1)]
    context = 16 if size == "tiny" else context
    ids = {"vocab_size": 99, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    if name == "gpt2":
        model = load(transformers.GPT2LMHeadModel, n_embd=64, n_head=2, n_layer=2, **ids)
        return DecodeStep(model, context, model.config.n_head), calls
    tiny = {f"{side}_attention_heads": 2 for side in ("encoder", "decoder")}
    tiny |= {"d_model": 64, "encoder_layers": 1, "decoder_layers": 2, "decoder_ffn_dim": 96}
    model = load(transformers.WhisperForConditionalGeneration, **tiny, **ids)
    audio = torch.randn(1, 1500, model.config.d_model).to(device, dtype)
    return DecodeStep(model, context, model.config.decoder_attention_heads, audio), calls
