"""The optional topics of outcomes and of model checkpoints, and requests to promote a challenger."""
