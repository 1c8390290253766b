"""NannyML's estimate of accuracy, chunk by chunk, as JSON. It runs in an environment of its own."""

import json
import os
import sys

os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"

import nannyml
import numpy as np
import pandas as pd

saved = np.load(sys.argv[1])
reference_start, reference_end, start, chunk = map(int, sys.argv[2:])
table = pd.DataFrame(
    {
        "score": saved["scores"],
        "said": (saved["scores"] > 0.5).astype(int),
        "truth": saved["truth"].astype(int),
    }
)
estimator = nannyml.CBPE(
    y_pred_proba="score",
    y_pred="said",
    y_true="truth",
    metrics=["accuracy"],
    chunk_size=chunk,
    problem_type="classification_binary",
)
estimator.fit(table[reference_start:reference_end].reset_index(drop=True))
results = estimator.estimate(table[start:].drop(columns="truth").reset_index(drop=True))
print(json.dumps(results.filter(period="analysis").to_df()["accuracy", "value"].tolist()))
