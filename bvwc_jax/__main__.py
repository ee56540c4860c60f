"""`python -m bvwc_jax` is `bvwc`."""

from bvwc_jax.cli.main import main

if __name__ == "__main__":
    main()
