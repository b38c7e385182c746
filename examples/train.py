"""Trains a small network on random images. It knows nothing of opmeter."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

model = nn.Sequential(
    nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(4), nn.Flatten(), nn.Linear(3136, 10)
)
loss_of, optimiser = nn.CrossEntropyLoss(), torch.optim.Adam(model.parameters())
data = TensorDataset(torch.randn(320, 3, 32, 32), torch.randint(10, (320,)))

for images, labels in DataLoader(data, batch_size=16):
    optimiser.zero_grad()
    loss = loss_of(model(images), labels)
    loss.backward()
    optimiser.step()
print(f"last loss: {loss.item():.3f}")
