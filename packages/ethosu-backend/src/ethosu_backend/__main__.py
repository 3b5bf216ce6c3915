"""`python -m ethosu_backend`."""

import sys

from ethosu_backend.command import main

if __name__ == "__main__":
    sys.exit(main())
