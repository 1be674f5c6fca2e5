"""From object files to runnable code in this process: `linker` joins them, and `loader` puts them in `arenas`."""
