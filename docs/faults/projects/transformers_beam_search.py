"""Beam search reorders the first layer of an offloaded KV cache while it is still uploading.

With `hold`, the cache's stream is held up before each upload.
"""

import sys

import torch
from transformers import DynamicCache, LlamaConfig, LlamaForCausalLM

HOLD = "hold" in sys.argv[1:]


class HeldCache(DynamicCache):
    def prefetch(self, layer_idx: int, only_non_sliding: bool = True) -> None:
        with self.prefetch_stream:
            torch.cuda._sleep(400_000_000)
        super().prefetch(layer_idx, only_non_sliding)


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
prompt = torch.randint(3, 64, (1, 64)).cuda()


def scores(**cache: object) -> torch.Tensor:
    result = model.generate(
        prompt,
        num_beams=3,
        max_new_tokens=5,
        output_logits=True,
        return_dict_in_generate=True,
        **cache,
    )
    return torch.stack(result.logits).cpu()


expected = scores()
if HOLD:
    seen = scores(past_key_values=HeldCache(config=config, offloading=True))
else:
    seen = scores(cache_implementation="offloaded")
print("right" if seen.shape == expected.shape and seen.allclose(expected, atol=1e-3) else "WRONG")
