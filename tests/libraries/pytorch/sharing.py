"""Two processes share a tensor and an event. It passes on a GPU too."""

import os

import torch
import torch.multiprocessing as mp

HAS_VALUES = "CTXCHECK_MOCK_DEVICES" not in os.environ or "CTXCHECK_MOCK_EXECUTE" in os.environ


def consume(inbox, outbox):
    tensor, filled = inbox.get()
    filled.wait()
    outbox.put(tensor.sum().item())
    tensor.mul_(2)
    torch.cuda.synchronize()
    del tensor, filled
    outbox.put("doubled")


def main():
    spawn = mp.get_context("spawn")
    inbox, outbox = spawn.Queue(), spawn.Queue()
    child = spawn.Process(target=consume, args=(inbox, outbox))
    child.start()
    tensor, filled = torch.full((1000,), 3.0, device="cuda"), torch.cuda.Event(interprocess=True)
    filled.record()
    inbox.put((tensor, filled))
    assert outbox.get(timeout=300) == 3000 or not HAS_VALUES
    assert outbox.get(timeout=300) == "doubled"
    assert tensor.unique().tolist() == [6] or not HAS_VALUES
    child.join()
    assert child.exitcode == 0


if __name__ == "__main__":
    main()
