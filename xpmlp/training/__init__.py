"""Training: its state, the steps that engines run, and the one loop around them."""
