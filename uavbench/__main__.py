"""The `uavbench` program."""

import gc

from uavbench import console


def main() -> None:
    """Run the command line."""
    # Libraries make a million objects as they load, and searching those for garbage slows the start. They must still
    # be collected at exit: after `gc.freeze`, extension modules such as Triton's report them as leaked.
    gc.set_threshold(200_000)
    console.configure_streams()
    from uavbench import cli

    cli.main()


if __name__ == "__main__":
    main()
