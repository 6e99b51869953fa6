"""Sample from a small diffusers pipeline with a compiled UNet, then save the pipeline and load it.

python examples/diffusion_pipeline.py [BACKEND]
"""

import sys
import tempfile

import diffusers
import torch

import graphlift

STEPS = 8


def sample(pipeline):
    pipeline.set_progress_bar_config(disable=True)
    generator = torch.Generator().manual_seed(0)
    return pipeline(2, generator, num_inference_steps=STEPS, output_type="np").images


def main(backend="inductor"):
    torch.manual_seed(0)
    unet = diffusers.UNet2DModel(
        sample_size=16,
        layers_per_block=1,
        block_out_channels=(16, 32),
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        norm_num_groups=4,
    )
    pipeline = diffusers.DDIMPipeline(unet.eval(), diffusers.DDIMScheduler())
    wanted = sample(pipeline)
    pipeline.unet = graphlift.compile(unet, backend, fullgraph=True)
    torch.testing.assert_close(sample(pipeline), wanted, rtol=1e-3, atol=1e-3)
    print(stats := graphlift.stats(pipeline.unet))
    assert (stats.graphs, stats.hits) == (1, STEPS - 1)
    with tempfile.TemporaryDirectory() as folder:
        pipeline.save_pretrained(folder)
        torch.testing.assert_close(sample(diffusers.DDIMPipeline.from_pretrained(folder)), wanted)


if __name__ == "__main__":
    main(*sys.argv[1:])
