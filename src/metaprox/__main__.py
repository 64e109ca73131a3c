"""The entry point of the `metaprox` program."""

import gc

from metaprox.cli import main


def run() -> None:
    # Importing torch and Lightning makes a million long-lived objects. Rescanning them wastes seconds, also at exit.
    gc.set_threshold(50_000)
    try:
        main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    run()
