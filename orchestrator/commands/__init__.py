"""One module per subcommand of `regress`."""
