"""Digests of files, and the folders that regress keeps."""
