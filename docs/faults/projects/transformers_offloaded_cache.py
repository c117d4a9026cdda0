"""transformers' offloaded KV cache uploads a layer whose download has not finished.

Races in transformers 5.19.0, and not in 5.20.0. With `side`, the model runs on a stream other than
the default one, and later releases race too. With `hold`, the model's stream is held up in each
layer.
"""

import sys

import torch
from transformers import DynamicCache, LlamaConfig, LlamaForCausalLM

HOLD = "hold" in sys.argv[1:]

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=64,
    hidden_size=128,
    intermediate_size=128,
    num_hidden_layers=3,
    num_attention_heads=2,
    initializer_range=0.2,
)
model = LlamaForCausalLM(config).cuda().eval()
if HOLD:
    for layer in model.model.layers:
        layer.register_forward_pre_hook(lambda *_: torch.cuda._sleep(200_000_000))


@torch.no_grad()
def decode(tokens: torch.Tensor, offloading: bool) -> torch.Tensor:
    cache = DynamicCache(config=config, offloading=offloading)
    pieces = tokens.split([64, 1, 1], dim=1)
    return torch.cat([model(p, past_key_values=cache).logits for p in pieces], dim=1).cpu()


# The first prompt fills PyTorch's pools, since a new allocation may wait for the device.
prompts = [torch.randint(64, (2, 66)).cuda() for _ in range(2)]
torch.cuda.synchronize()
with torch.cuda.stream(torch.cuda.Stream() if "side" in sys.argv[1:] else None):
    same = [torch.allclose(decode(p, False), decode(p, True), atol=1e-3) for p in prompts]
print("right" if all(same) else "WRONG")
