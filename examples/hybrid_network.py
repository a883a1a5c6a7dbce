"""Trains the selected circuit as one layer of a larger torch network."""

import torch
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

import aqml

X, X_test, y, y_test = train_test_split(*load_wine(return_X_y=True), random_state=0)
model = aqml.find_model(X, y, families="qnn", embeddings="angle", max_qubits=4, n_trials=4)

torch.manual_seed(0)
circuit = model.to_torch(fast=True)
network = torch.nn.Sequential(
    torch.nn.BatchNorm1d(X.shape[1]),
    torch.nn.Linear(X.shape[1], model.encode(X).shape[1]),
    circuit,
    torch.nn.Linear(model.expectations(X).shape[1], 3),
).double()

optimiser = torch.optim.Adam(network.parameters(), lr=0.03)
for _ in range(100):
    optimiser.zero_grad()
    torch.nn.functional.cross_entropy(network(torch.tensor(X)), torch.tensor(y)).backward()
    optimiser.step()

accuracy = (network.eval()(torch.tensor(X_test)).argmax(dim=1).numpy() == y_test).mean()
print(f"Accuracy on unseen rows: {accuracy:.3f}")
