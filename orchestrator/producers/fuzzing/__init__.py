"""What `regress reduce` adds to the gate: chosen cases, and a fuzzer's folders."""
