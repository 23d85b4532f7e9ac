"""The start of the `dml` command, which checks the system before anything needs it."""

import sys

from dml import NEEDS_WSL


def main() -> None:
    """Runs the command that `sys.argv` names."""
    if sys.platform == "win32":
        print(f"Error: {NEEDS_WSL}", file=sys.stderr)
        sys.exit(2)
    from dml import cli

    cli.main()


if __name__ == "__main__":
    main()
