"""Tools for script authors that run nothing: warnings about a program, and a description of its host."""
