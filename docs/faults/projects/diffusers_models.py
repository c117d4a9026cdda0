"""diffusers' group offloading of a UNet, with each mix of level, record_stream and disk."""

import itertools
import tempfile

import torch
from diffusers import UNet2DModel


def unet() -> UNet2DModel:
    torch.manual_seed(0)
    return UNet2DModel(
        block_out_channels=(8, 8),
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        norm_num_groups=4,
    ).eval()


torch.set_grad_enabled(False)
image = torch.randn(1, 3, 8, 8).cuda()
expected = unet().cuda()(image, 1).sample
for level, record, disk in itertools.product(["block_level", "leaf_level"], *[[False, True]] * 2):
    with tempfile.TemporaryDirectory() as folder:
        model = unet()
        model.enable_group_offload(
            torch.device("cuda"),
            offload_type=level,
            num_blocks_per_group=1,
            use_stream=True,
            record_stream=record,
            offload_to_disk_path=folder if disk else None,
        )
        same = [model(image, 1).sample.allclose(expected, atol=1e-3) for _ in range(3)]
        print("right" if all(same) else "WRONG", level, record, disk)
