"""Where tests come from: a pipeline's cases, captured calls, hunts and fuzzers' folders."""
