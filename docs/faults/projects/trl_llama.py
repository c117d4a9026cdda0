"""trl's activation offloading of a Llama, with and without checkpointing, as SFTTrainer does it."""

import contextlib

import torch
from transformers import LlamaConfig, LlamaForCausalLM
from trl.models.activation_offloading import get_act_offloading_ctx_manager

config = LlamaConfig(
    vocab_size=64, hidden_size=64, intermediate_size=64, num_hidden_layers=3, num_attention_heads=2
)
model = LlamaForCausalLM(config).cuda()
tokens = torch.randint(64, (1, 160)).cuda()


def gradient(manager: contextlib.AbstractContextManager) -> torch.Tensor:
    model.zero_grad()
    with manager:
        model(tokens, labels=tokens, use_cache=False).loss.backward()
    return model.model.embed_tokens.weight.grad.cpu()


expected = gradient(contextlib.nullcontext())
offload = get_act_offloading_ctx_manager(model)
results = [gradient(offload), gradient(offload)]
model.gradient_checkpointing_enable()
results += [gradient(offload), gradient(offload)]
print("right" if all(r.allclose(expected, atol=1e-5) for r in results) else "WRONG")
