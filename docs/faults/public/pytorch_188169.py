"""pytorch#188169: elapsed_time fails on another device's events. Needs two GPUs."""

import torch

torch.cuda.set_device(0)
torch.ones(4, device="cuda")
stream = torch.Stream(device="cuda:1")
start = torch.Event(device="cuda:1", enable_timing=True)
end = torch.Event(device="cuda:1", enable_timing=True)
start.record(stream)
with stream:
    torch.cuda._sleep(1_000_000_000)
end.record(stream)
print("before:", torch.cuda.current_device())
try:
    start.elapsed_time(end)
except RuntimeError as error:
    print(str(error).splitlines()[0])
print("after:", torch.cuda.current_device())
torch.ones(4, device="cuda")
