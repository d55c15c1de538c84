"""Saves one small network in each of PyTorch's forms, under a Python that has it: `python pytorch_zoo.py FOLDER`."""

import sys

import numpy as np
import torch
import torchvision


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4)
        self.norm.running_mean.normal_()

    def forward(self, x):
        features = torch.nn.functional.gelu(self.norm(self.conv(x)))
        return features, torch.nn.functional.layer_norm(features.mean((2, 3)), [4])


class Encoder(torch.nn.Module):
    """Ids, a mask, an input that nothing reads, and what only the newer exporter takes: attention and a dict."""

    def __init__(self):
        super().__init__()
        self.table, self.attention = torch.nn.Embedding(50, 8), torch.nn.MultiheadAttention(8, 2)

    def forward(self, ids, mask, unused):
        x = self.table(ids)
        return {"y": self.attention(x, x, x, key_padding_mask=mask)[0]}


class Lookup(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(50, 8)

    def forward(self, x, ids, unused):
        return self.table(ids) * x


class Suppress(torch.nn.Module):
    """It also gives back an input."""

    def forward(self, boxes, scores):
        return scores[torchvision.ops.nms(boxes, boxes[:, 0] + scores, 0.5)], boxes


class Distances(torch.nn.Module):
    """Only the older exporter has this operator."""

    def forward(self, a, b):
        return torch.cdist(a, b)


class Branching(torch.nn.Module):
    """The older exporter lacks the operator, and one recorded run would keep just one branch."""

    def forward(self, x):
        return torch.nn.functional.rms_norm(x if bool(x.sum() > 0) else -x, [8])


def save_awkward(folder):
    def save(name, net, **inputs):
        given = tuple(inputs.values())
        if name.endswith("pt2"):
            torch.export.save(torch.export.export(net.eval(), given), f"{folder}/{name}")
        elif name.startswith("scripted"):
            torch.jit.script(net.eval()).save(f"{folder}/{name}")
        else:
            torch.jit.trace(net.eval(), given, strict=False, check_trace=False).save(f"{folder}/{name}")
        result = net(*given)
        if isinstance(result, tuple):
            result = {f"output_{index}": each for index, each in enumerate(result)}
        for part, tensors in (("in", inputs), ("out", result if isinstance(result, dict) else {"output": result})):
            arrays = {key: each.float() if each.is_floating_point() else each for key, each in tensors.items()}
            np.savez(f"{folder}/{name}.{part}.npz", **{key: each.detach() for key, each in arrays.items()})

    ids, boxes = torch.randint(50, (6,)), torch.rand(12, 4) * 20 + torch.tensor([0, 0, 20, 20])
    save("encoder.pt", Encoder(), ids=ids, mask=torch.arange(6) > 3, unused=torch.rand(2))
    save("scripted_lookup.pt", Lookup(), x=torch.rand(6, 8), ids=ids, unused=torch.rand(2))
    save("suppress.pt", Suppress(), boxes=boxes, scores=torch.rand(12))
    save("suppress.pt2", Suppress(), boxes=boxes, scores=torch.rand(12))
    save("distances.pt2", Distances(), a=torch.rand(1, 5, 4), b=torch.rand(1, 6, 4))
    save("bfloat16.pt2", torch.nn.Linear(8, 4).bfloat16(), input=torch.rand(2, 8).bfloat16())
    save("scripted_branching.pt", Branching(), x=torch.rand(1, 3, 8, 8))


def main(folder):
    torch.manual_seed(0)
    net, x = Net(), torch.randn(1, 3, 8, 8)
    torch.export.save(torch.export.export(net, (x,)), f"{folder}/training.pt2")
    torch.save(net, f"{folder}/pickled.pt")  # in training mode, as people leave it
    torch.save(net.state_dict(), f"{folder}/weights.pth")
    torch.export.save(torch.export.export(net.eval(), (x,)), f"{folder}/exported.pt2")
    torch.jit.trace(net, x).save(f"{folder}/traced.pt")
    torch.jit.script(net).save(f"{folder}/scripted.torchscript")
    with torch.no_grad():
        np.savez(f"{folder}/sample.npz", x=x, output_0=net(x)[0], output_1=net(x)[1])
    save_awkward(folder)


if __name__ == "__main__":
    main(sys.argv[1])
