"""The fused attention operators, which all compute the same.

Forcing PyTorch's math backend would change the strides of the result, and keep every score on the
device, which a long sequence does not fit.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Generator, Tensor

from . import generators

# The scores of this many queries are held at once.
_QUERIES = 1024


@dataclass
class Attention:
    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None
    dropout: float
    is_causal: bool
    scale: float | None
    seed: int
    # Flash attention lines the causal mask up with the last key, and the others with the first.
    aligns_last: bool = False

    def __post_init__(self) -> None:
        self.factor = 1 / math.sqrt(self.query.size(-1)) if self.scale is None else self.scale
        self.group = self.query.size(1) // self.key.size(1)
        self.q, k, v = (it.float() for it in (self.query, self.key, self.value))
        self.k, self.v = (it.repeat_interleave(self.group, 1) for it in (k, v))

    def blocks(self) -> Iterator[tuple[slice, Tensor, Tensor, Tensor | float]]:
        """Some queries, their weights, the log of their sums, and what dropout multiplies by."""
        queries, keys = self.q.size(2), self.k.size(2)
        generator = generators.on_cpu(self.seed)
        for start in range(0, queries, _QUERIES):
            rows = slice(start, start + _QUERIES)
            scores = self.q[:, :, rows] @ self.k.mT * self.factor
            if self.bias is not None:
                scores += self.bias.expand(*self.q.shape[:3], keys)[:, :, rows]
            if self.is_causal:
                diagonal = start + 1 + (keys - queries if self.aligns_last else 0)
                later = torch.ones_like(scores[0, 0], dtype=torch.bool).triu_(diagonal)
                scores.masked_fill_(later, -math.inf)
            sums = scores.logsumexp(-1, keepdim=True)
            # A query that may see no key gives zeros.
            weights = scores.sub_(sums.where(sums != -math.inf, 0)).exp_()
            kept: Tensor | float = 1.0
            if self.dropout:
                kept = torch.empty_like(weights).bernoulli_(1 - self.dropout, generator=generator)
                kept *= 1 / (1 - self.dropout) if self.dropout < 1 else 0
            yield rows, weights, sums.squeeze(-1), kept

    def forward(self) -> tuple[Tensor, Tensor]:
        batch, heads, queries, _ = self.q.shape
        out = self.query.new_empty(batch, queries, heads, self.v.size(3)).transpose(1, 2)
        log_sums = self.q.new_empty(batch, heads, queries)
        if not out.is_meta:
            for rows, weights, sums, kept in self.blocks():
                out[:, :, rows], log_sums[:, :, rows] = (weights * kept) @ self.v, sums
        return out, log_sums

    def backward(self, grad: Tensor, wants_bias: bool = False) -> tuple[Tensor | None, ...]:
        by_q, by_k, by_v = (torch.zeros_like(it) for it in (self.q, self.k, self.v))
        by_bias = self.query.new_empty(*by_q.shape[:3], by_k.size(2)) if wants_bias else None
        for rows, weights, _, kept in () if grad.is_meta else self.blocks():
            by_out = grad[:, :, rows].float()
            by_v += (weights * kept).mT @ by_out
            by_weights = by_out @ self.v.mT * kept
            by_scores = weights * (by_weights - (weights * by_weights).sum(-1, keepdim=True))
            by_q[:, :, rows] = by_scores @ self.k * self.factor
            by_k += by_scores.mT @ self.q[:, :, rows] * self.factor
            if by_bias is not None:
                by_bias[:, :, rows] = by_scores
        by_k, by_v = (it.unflatten(1, (-1, self.group)).sum(2) for it in (by_k, by_v))
        pairs = (self.query, by_q), (self.key, by_k), (self.value, by_v)
        return *(torch.empty_like(like).copy_(it) for like, it in pairs), by_bias


def _seed_of(generator: Generator | None) -> int:
    return 0 if generator is None else int(generator.initial_seed())


def _saved(seed: Tensor) -> int:
    return 0 if seed.is_meta else int(seed.flatten()[0])


def _random_state(attention: Attention) -> tuple[Tensor, Tensor]:
    """The backward pass gets these, and draws the same mask again."""
    return tuple(attention.q.new_full((), it, dtype=torch.long) for it in (attention.seed, 0))


def _results(attention: Attention) -> tuple[Any, ...]:
    query, key = attention.query, attention.key
    lengths = None, None, query.size(2), key.size(2)
    return *attention.forward(), *lengths, *_random_state(attention), query.new_empty(0)


def _flash(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0,
    is_causal: bool = False,
    _wants_debug_mask: bool = False,
    *,
    scale: float | None = None,
    generator: Generator | None = None,
) -> tuple[Any, ...]:
    seed = _seed_of(generator)
    return _results(Attention(query, key, value, None, dropout, is_causal, scale, seed, True))


def _flash_backward(*args: Any, scale: float | None = None) -> tuple[Tensor | None, ...]:
    grad, query, key, value, *_, dropout, is_causal, seed, _offset = args
    attention = Attention(query, key, value, None, dropout, is_causal, scale, _saved(seed), True)
    return attention.backward(grad)[:3]


def _with_bias(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    _wants_log_sums: bool,
    dropout: float = 0,
    is_causal: bool = False,
    _wants_debug_mask: bool = False,
    *,
    scale: float | None = None,
    generator: Generator | None = None,
) -> Attention:
    return Attention(query, key, value, bias, dropout, is_causal, scale, _seed_of(generator))


def _efficient(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    attention = _with_bias(*args, **kwargs)
    return *attention.forward(), *_random_state(attention)


def _efficient_backward(*args: Any, scale: float | None = None) -> tuple[Tensor | None, ...]:
    grad, query, key, value, bias, _out, _sums, seed, _offset, dropout, wanted, *is_causal = args
    attention = Attention(query, key, value, bias, dropout, any(is_causal), scale, _saved(seed))
    return attention.backward(grad, wanted[3] and bias is not None)


def _cudnn_backward(*args: Any, scale: float | None = None) -> tuple[Tensor | None, ...]:
    grad, query, key, value, _out, _sums, seed, _offset, bias, *_, dropout, is_causal = args
    attention = Attention(query, key, value, bias, dropout, is_causal, scale, _saved(seed))
    return attention.backward(grad)[:3]


FORWARD: dict[str, Callable[..., Any]] = {
    "_scaled_dot_product_flash_attention": _flash,
    "_scaled_dot_product_efficient_attention": _efficient,
    "_scaled_dot_product_cudnn_attention": lambda *a, **k: _results(_with_bias(*a, **k)),
}
KERNELS = FORWARD | {
    "_scaled_dot_product_flash_attention_backward": _flash_backward,
    "_scaled_dot_product_efficient_attention_backward": _efficient_backward,
    "_scaled_dot_product_cudnn_attention_backward": _cudnn_backward,
}
