"""Fits scikit-learn's RBM to binary rows, and saves its weights to be scored elsewhere.

The job is a JSON argument, and the report is a JSON line.
"""

import json
import sys
import time
from importlib.metadata import version

import numpy as np
from sklearn.neural_network import BernoulliRBM
from threadpoolctl import threadpool_limits

job = json.loads(sys.argv[1])
# The fit takes its batches in the order given, and keeps the precision of the data.
rows = np.random.default_rng(job["seed"]).permutation(np.load(job["train"])).astype(np.float32)
rbm = BernoulliRBM(
    500, learning_rate=0.05, batch_size=100, n_iter=job.get("epochs", 20), random_state=job["seed"]
)

with threadpool_limits(job.get("threads", 1)):
    began = time.perf_counter()
    rbm.fit(rows)
    seconds = time.perf_counter() - began

np.savez(
    job["out"],
    W=rbm.components_.T,
    visible_bias=rbm.intercept_visible_,
    hidden_bias=rbm.intercept_hidden_,
)
print(json.dumps({"seconds": seconds, "versions": {"scikit-learn": version("scikit-learn")}}))
