"""The ranker as a torch module: a multilayer perceptron that scores each candidate, and its listwise loss."""

import torch
from torch import Tensor, nn

HIDDEN_WIDTHS = (48, 24)


class RankerNetwork(nn.Module):
    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(map(nn.Linear, (feature_count, *HIDDEN_WIDTHS), (*HIDDEN_WIDTHS, 1)))

    def forward(self, features: Tensor) -> Tensor:
        """Map standardized `features`, [cart, candidate, feature], to logits, [cart, candidate]."""
        for layer in self.layers[:-1]:
            features = layer(features).relu_()
        logits: Tensor = self.layers[-1](features).squeeze(-1)
        return logits


def compute_listwise_loss(logits: Tensor, offsets: Tensor, targets: Tensor) -> Tensor:
    """Return the mean softmax cross-entropy per cart. All arguments are [cart, candidate].

    `offsets` corrects for negative sampling: it is the log of the number of candidates that each one represents.
    """
    return -(targets * torch.log_softmax(logits + offsets, dim=1)).sum() / len(logits)
