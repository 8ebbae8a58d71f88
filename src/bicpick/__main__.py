import gc
import sys


def run() -> None:
    """The `bicpick` program. Ctrl-C may come while the commands are still loading."""
    # Loading Numba and pandas makes a great many lasting objects, which the collector would sweep again and again.
    gc.set_threshold(200_000)
    try:
        from bicpick.cli import main

        main()
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()  # And once more on the way out.


if __name__ == "__main__":
    run()
