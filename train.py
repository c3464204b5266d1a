"""The command line from a checkout. Installed, the same command is `pinn-runner`."""

from pinn_runner.cli import main

if __name__ == "__main__":
    main()
