"""`python -m profcore`."""

import sys

from profcore.cli import main

if __name__ == "__main__":
    sys.exit(main())
