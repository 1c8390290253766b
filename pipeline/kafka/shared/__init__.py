"""`--shared-model`: one trainer learns the outcomes of all partitions, and they predict with its checkpoints."""
