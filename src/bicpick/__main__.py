import sys


def run() -> None:
    """The `bicpick` program. Ctrl-C may come while the commands are still loading."""
    try:
        from bicpick.cli import main
    except KeyboardInterrupt:
        sys.exit(130)
    main()


if __name__ == "__main__":
    run()
