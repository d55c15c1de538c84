"""Saves one small network in each of PyTorch's forms, under a Python that has it: `python pytorch_zoo.py FOLDER`."""

import sys

import numpy as np
import torch


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4)
        self.norm.running_mean.normal_()

    def forward(self, x):
        features = torch.nn.functional.gelu(self.norm(self.conv(x)))
        return features, torch.nn.functional.layer_norm(features.mean((2, 3)), [4])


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


if __name__ == "__main__":
    main(sys.argv[1])
