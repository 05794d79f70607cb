"""`torchrun -m nemo_tune.worker.cpu_shim script.py` runs a NeMo script on CPU."""

import runpy

if __name__ == "__main__":
    runpy.run_module("nemo_tune.frameworks.nemo.worker.cpu_shim", run_name="__main__")
