"""Cold runs of one program under several policies: `running` makes them, and `results` and `plots` show them."""
