"""After a stereo channel is scaled in place, frames copied by stride hold the wrong samples.
Reported as pytorch/pytorch#133512.
"""

import sys

import torch


def louder_frames(channel):
    channel.mul_(2)
    # Samples of one channel lie two apart in the interleaved recording.
    return torch.as_strided_copy(channel, (3, 2), (2, 2))


def run(compile):
    stereo = torch.arange(24.0).view(12, 2)
    return compile(louder_frames)(stereo[:, 0])


if __name__ == "__main__":
    got = run(torch.compile)
    print(got)
    if "--check" in sys.argv:
        torch.testing.assert_close(got, run(lambda f, **_: f), rtol=1e-4, atol=1e-4)
