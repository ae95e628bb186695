"""`python -m circumflex`."""

from circumflex.cli import main

if __name__ == "__main__":
    main()
