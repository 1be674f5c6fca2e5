"""The lexer and the parser. Both read `space.input`, and end the job at the first fault."""
