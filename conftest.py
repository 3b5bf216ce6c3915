import os

# The test workers already fill the cores, and torch's and NumPy's idle threads would spin against them.
os.environ.setdefault("OMP_NUM_THREADS", "1")
