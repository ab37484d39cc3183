"""`python -m weir.torch` compiles the backend ahead of time, and prints where it is."""

import argparse
import sys

from weir.torch._build import BuildError, build

argparse.ArgumentParser(prog="python -m weir.torch", description=__doc__).parse_args()
try:
    print(build())
except BuildError as error:
    sys.exit(f"weir: {error}")
