"""Layers: each passes a batch forward, and the gradient of the loss back."""
