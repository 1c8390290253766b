"""Importing this loads the kernels. Only the process from which instances are forked does so."""

from driftline.models.base.registry import create_learner
from driftline.pipeline.core.offline import compile_kernels

compile_kernels(create_learner("sgd"))
