"""Random numbers. PyTorch's CUDA generators keep the state, so they seed, save and restore it."""

import threading

import torch

# Philox moves on in fours.
_STEP = 4
_lock = threading.Lock()


def next_seed(generator: torch.Generator | None, device: int) -> int:
    """Moves the generator on, and gives a seed that depends on where it stood."""
    if generator is None:
        torch.cuda.init()
        generator = torch.cuda.default_generators[device]
    elif generator.device.type != "cuda":
        found = generator.device.type
        raise RuntimeError(f"Expected a 'cuda' device type for generator but found '{found}'")
    with _lock:
        offset = generator.get_offset()
        generator.set_offset(offset + _STEP)
    # The CPU's generator uses only the low 32 bits. Hashing numbers is the same in every process.
    mixed = hash((*divmod(generator.initial_seed(), 1 << 32), offset))
    return (mixed ^ mixed >> 32) & 0xFFFF_FFFF


def on_cpu(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)
