"""`generate` with an offloaded KV cache: `greedy`, `static` or `lookup`."""

import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM

MODES = {
    "greedy": ("offloaded", {}),
    "static": ("offloaded_static", {"disable_compile": True}),
    "lookup": ("offloaded", {"prompt_lookup_num_tokens": 2}),
}
cache, options = MODES[sys.argv[1]]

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
options |= {"max_new_tokens": 5, "do_sample": False}
expected = model.generate(prompt, **options)
tokens = model.generate(prompt, cache_implementation=cache, **options)
print("right" if torch.equal(tokens, expected) else "WRONG")
