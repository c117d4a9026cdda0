"""pytorch#176560: enter one stream object twice."""

import torch

stream = torch.Stream(device="cuda")
with stream, stream:
    torch.ones(4, device="cuda")
print(torch.cuda.current_stream())
