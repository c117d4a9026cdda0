"""transformers' continuous batching with use_async_batching."""

import torch
from transformers import ContinuousBatchingConfig, GenerationConfig, LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=64,
    hidden_size=64,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=2,
    initializer_range=0.2,
)
model = LlamaForCausalLM(config).cuda().eval()
prompts = [list(range(3, end)) for end in (10, 11, 12)]
results = model.generate_batch(
    prompts,
    generation_config=GenerationConfig(max_new_tokens=5, eos_token_id=-1, pad_token_id=0),
    continuous_batching_config=ContinuousBatchingConfig(
        num_blocks=16, max_batch_tokens=32, use_async_batching=True, use_cuda_graph=False
    ),
    progress_bar=False,
)
expected = [
    model.generate(torch.tensor([p]).cuda(), max_new_tokens=5)[0, len(p) :].tolist()
    for p in prompts
]
print("right" if [r.generated_tokens for r in results.values()] == expected else "WRONG")
