"""One module a file format. Each lists what a file holds, and loads only what is asked for."""
