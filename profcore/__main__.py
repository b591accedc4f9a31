"""`profcore` and `python -m profcore`."""

import sys


def main() -> int:
    if sys.platform == "linux":
        from profcore.options.namesakes import prefer_originals

        prefer_originals()
    from profcore import cli

    return cli.main()


if __name__ == "__main__":
    sys.exit(main())
