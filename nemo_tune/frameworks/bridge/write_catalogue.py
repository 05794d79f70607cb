"""Write catalogue.json again, with a Python that has the Bridge of the newest image:

python -m nemo_tune.frameworks.bridge.write_catalogue PYTHON [FOLDER_OF_PACKAGES]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from nemo_tune.frameworks.archive import worker_files

# That Python may lack what nemo-tune needs, so it gets the worker as a job does.
_CODE = """\
import sys
from nemo_tune_worker.frameworks.bridge.worker.main import load_bridge
load_bridge(cpu=True)
from nemo_tune_worker.frameworks.bridge.worker.catalogue import write
write(sys.argv[1])
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        ((name, archive),) = worker_files("bridge").items()
        Path(folder, name).write_bytes(archive)
        paths = os.pathsep.join([f"{folder}/{name}", *sys.argv[2:]])
        variables = os.environ | {"PYTHONPATH": paths, "HF_HUB_OFFLINE": "1"}
        file = Path(__file__).with_name("catalogue.json")
        subprocess.run([sys.argv[1], "-c", _CODE, file], env=variables, check=True)
