# stream-not-restored: leaving `with b` left a current, not default
# Seen with torch 2.11.0+cu130.
import torch

torch.cuda.set_device(0)
a = torch.cuda.Stream(0)
b = torch.cuda.stream(a)
with b:
    with b:
        pass
seen = torch.cuda.current_stream().cuda_stream
assert seen in (0, 1), f'expected stream default, got {seen}'
