#!/bin/sh
# Compiles the decoder's and every learner's kernels into kernels/, beside this script.
set -eu
NUMBA_CACHE_DIR="$(dirname "$0")/kernels" python - <<'PYTHON'
from driftline.models.base.registry import LEARNERS, NUMBER, REGRESSORS, create_learner
from driftline.pipeline.core.offline import compile_kernels
from driftline.schemas.codec import Codec

for format in ("avro", "json"):
    Codec(format).prepare_outputs()
for name in LEARNERS:
    compile_kernels(create_learner(name))
for name in REGRESSORS:
    compile_kernels(create_learner(name, target=NUMBER))
PYTHON
chmod -R a+rX "$(dirname "$0")/kernels"
