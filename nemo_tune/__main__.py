import sys

from nemo_tune.cli import main

sys.exit(main())
