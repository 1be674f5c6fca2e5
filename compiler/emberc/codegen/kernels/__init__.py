"""The code generator. `program` has the job that compiles source."""
