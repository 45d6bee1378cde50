"""The lake: its storage, commits, packs of bytes, views, erasure and checks."""
