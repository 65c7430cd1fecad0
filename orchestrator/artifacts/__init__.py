"""The artifacts folder: zips, dumps, and the merging of shards."""
