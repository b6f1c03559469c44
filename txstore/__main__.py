"""`python -m txstore` is the `txstore` command."""

from txstore._cli import main

if __name__ == "__main__":
    main(prog_name="txstore")
