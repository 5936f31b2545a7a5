"""`python -m hiptune`."""

from hiptune.cli import main

if __name__ == "__main__":
    main()
