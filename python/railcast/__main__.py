"""The `railcast` command."""

import signal
import sys

from . import _native
from ._call import PROGRAM


def main() -> None:
    # Python's own handler would not be heard until the command had ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.command(PROGRAM, sys.argv[1:]))


if __name__ == "__main__":
    main()
