"""The loop around the core: consume, transact, restore, rebalance."""
