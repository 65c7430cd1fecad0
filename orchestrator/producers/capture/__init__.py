"""Run a command, and make tests of the calls that it gave to torch.compile."""
