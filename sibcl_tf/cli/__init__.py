"""The command line: absl flags in, frozen requests out. Nothing else reads a flag."""
