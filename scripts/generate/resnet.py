"""ResNet-18 up to its third stage, in grey, with a head for each label, and how it is fine-tuned."""

import math
import time

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as F

from emotionet_schemas.facs import BASIC_EMOTIONS
from emotionet_udf.features.network import INPUT_STEP, SIDE
from emotionet_udf.features.resnet18 import BLOCKS

START = "timm/resnet18.a1_in1k"
BATCH = 64
_MIXING, _MIXED_EPOCHS = 0.3, 0.65
_TRACE = 0.85  # the target for intensity A, on which two passes of labels often disagree


class Block(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        stride = after // before
        self.conv1, self.bn1 = nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after)
        self.conv2, self.bn2 = nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend([nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after)])

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())) + self.downsample(x)).relu_()


class ResNet(nn.Module):
    """For each label it gives the log odds, the intensity if present, and, only to learn from, the plain level."""

    def __init__(self, labels):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(1, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(Block(before, after), Block(after, after))
            for before, after in ((64, 64), (64, 128), (128, 256))
        )
        weights = load_file(hf_hub_download(START, "model.safetensors"))
        weights["conv1.weight"] = weights["conv1.weight"].sum(dim=1, keepdim=True)
        self.load_state_dict({name: weights[name] for name in self.state_dict()})
        self.neck = nn.Sequential(nn.Conv2d(256, 64, 1, bias=False), nn.BatchNorm2d(64))
        self.head = nn.Linear(64 * (SIDE // 16) ** 2, 3 * labels)
        self.to(memory_format=torch.channels_last)

    def forward(self, x):
        with torch.no_grad():  # the first filters are general, and the dearest to train
            stem = nn.utils.fusion.fuse_conv_bn_eval(self.conv1.eval(), self.bn1.eval())
            x = F.max_pool2d(stem(x).contiguous(memory_format=torch.channels_last), 3, 2, 1).relu_()
        x = self.neck(self.layer3(self.layer2(self.layer1(x)))).relu_().permute(0, 2, 3, 1).flatten(1)
        return self.head(F.dropout(x, 0.2, self.training)).float().unflatten(1, (3, -1)).unbind(1)


def tensor(views, step=INPUT_STEP):
    return (torch.from_numpy(np.stack(views))[..., None] * step).permute(0, 3, 1, 2)


def loss(outputs, levels, labels):
    """Return the loss of each face."""
    log_odds, grades, plain = outputs
    is_au = torch.tensor([label.startswith("au") for label in labels])
    weights = torch.tensor([1.5 if label in BASIC_EMOTIONS else 1.0 for label in labels])
    coded, graded = levels >= 0, is_au & (levels >= 0) & (levels <= 5)
    targets = torch.where(levels == 1, _TRACE, (levels > 0).float())
    presence = F.binary_cross_entropy_with_logits(log_odds, targets, coded * weights, reduction="none")
    grade = F.smooth_l1_loss(grades, levels.float(), reduction="none") * (graded & (levels > 0))
    level = F.smooth_l1_loss(plain, levels.float(), reduction="none") * graded
    return (presence + 0.5 * grade + 0.3 * level).sum(dim=1)


class Muon(torch.optim.Optimizer):
    """Momentum made orthogonal (Jordan and others, 2024). torch's own takes no convolutions."""

    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        for weight in group["params"]:
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight)).lerp_(weight.grad, 0.1)
            x = weight.grad.lerp(momentum, 0.9).permute(0, 2, 3, 1).flatten(1)
            x = (x / (x.norm() + 1e-7)).bfloat16()
            x = x.T if (tall := len(x) > x.shape[1]) else x
            for _ in range(4):
                gram = x @ x.T
                x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
            update = (x.T if tall else x).reshape(weight.permute(0, 2, 3, 1).shape).permute(0, 3, 1, 2)
            # Batch normalisation makes a layer's length meaningless, so a step is a share of that length.
            weight.add_(update, alpha=-group["lr"] * float(weight.norm()) / math.sqrt(len(x)))


def fine_tune(lessons, epochs, rate=0.012, seed=0):
    torch.manual_seed(seed)
    random, net, chances = np.random.default_rng(seed), ResNet(len(lessons.labels)), lessons.chances()
    common = torch.tensor((lessons.levels > 0).mean(axis=0)).clip(1e-3, 0.9)
    net.head.bias.data = torch.cat([common.logit(), torch.full_like(common, 2), common]).float()
    net.head.weight.data *= 0.1
    learnt = [weight for name, weight in net.named_parameters() if not name.startswith(("conv1", "bn1"))]
    optimisers = [
        Muon([weight for weight in learnt if weight.ndim == 4], rate),
        torch.optim.AdamW([weight for weight in learnt if weight.ndim == 1], 3e-3, weight_decay=0, fused=True),
        torch.optim.AdamW([net.head.weight], 7e-4, weight_decay=0.1, fused=True),
    ]
    steps = len(chances) // BATCH
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(one, lambda step: min((step + 1) / 40, 1 - step / (epochs * steps)))
        for one in optimisers
    ]
    for epoch in range(epochs):
        # Evenly spaced draws show every face about as often as its chance says.
        rows = np.searchsorted(chances.cumsum(), (np.arange(steps * BATCH) + random.random()) / (steps * BATCH))
        total = 0.0
        for batch in random.permutation(rows).reshape(steps, BATCH):
            views, levels = zip(*(lessons.show(random, row) for row in batch), strict=True)
            inputs, levels = tensor(views), torch.from_numpy(np.stack(levels))
            # At first each face shows faintly through another (mixup), so that noisy labels are not learnt by heart.
            shares = torch.from_numpy(random.beta(_MIXING, _MIXING, BATCH)).float()
            shares = torch.maximum(shares, 1 - shares) if epoch < _MIXED_EPOCHS * epochs else torch.ones(BATCH)
            with torch.autocast("cpu", torch.bfloat16):
                outputs = net(inputs.roll(1, 0).lerp(inputs, shares[:, None, None, None]))
            own, other = (loss(outputs, truth, lessons.labels) for truth in (levels, levels.roll(1, 0)))
            error = other.lerp(own, shares).mean()
            error.backward()
            for optimiser, schedule in zip(optimisers, schedules, strict=True):
                optimiser.step()
                optimiser.zero_grad()
                schedule.step()
            total += error.item() / steps
        print(f"epoch {epoch + 1} of {epochs}: loss {total:.3f}, {time.process_time():.0f} CPU-s", flush=True)
    return net.eval()


@torch.no_grad()
def quantised(net, inputs):
    """Return the arrays of a `ResNet18` with its neck. Each layer's range is measured on a tensor of inputs."""
    arrays = {}

    def measured(name, values):
        # Cutting off the rarest extremes leaves finer steps for all the rest.
        low, high = np.quantile(values.numpy(), [1e-5, 1 - 1e-5])
        arrays[f"{name}/range"] = np.float32([min(low, 0), high])
        return values

    def convolved(name, conv, norm, x, relu):
        fused = nn.utils.fusion.fuse_conv_bn_eval(conv, norm)
        weights = fused.weight.permute(0, 2, 3, 1).numpy()
        scales = abs(weights).max(axis=(1, 2, 3)) / 127
        scales = scales.clip(1e-3 * scales.max())  # a dead filter's bias would overflow
        arrays[f"{name}/weights"] = np.rint(weights / scales[:, None, None, None]).astype(np.int8, order="C")
        arrays.update({f"{name}/scales": scales, f"{name}/bias": fused.bias.numpy()})
        return measured(name, fused(x).relu() if relu else fused(x))

    x = F.max_pool2d(convolved("stem", net.conv1, net.bn1, inputs, relu=True), 3, 2, 1)
    for name, halves in BLOCKS.items():
        block = net.get_submodule(name)
        inner = convolved(f"{name}.conv1", block.conv1, block.bn1, x, relu=True)
        shortcut = convolved(f"{name}.downsample", *block.downsample, x, relu=False) if halves else x
        x = measured(name, (convolved(f"{name}.conv2", block.conv2, block.bn2, inner, relu=False) + shortcut).relu())
    convolved("neck", *net.neck, x, relu=True)
    return arrays


@torch.no_grad()
def head(net):
    """Return the arrays that give the log odds and the grades."""
    kept = 2 * net.head.out_features // 3
    return {"head/weights": net.head.weight[:kept].T.half().numpy(), "head/bias": net.head.bias[:kept].numpy()}
