"""The rows of run_library.py. Each module but `case` adds those of one group of operators."""
